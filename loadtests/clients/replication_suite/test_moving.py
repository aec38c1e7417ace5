"""Consumers and writers that move to another region."""

from security_suite.rig import until

from .region import T, mesh, settle

S = f"{T}/subscriptions/s"


def receive(region, most=1000):
    return region.do("POST", f"{S}/receive", {"consumer": "c", "max": most})["records"]


def ack(region, records):
    region.do("POST", f"{S}/ack", {"ack_ids": [record["ack_id"] for record in records]})


def test_a_consumer_that_moves_skips_nothing_and_repeats_only_from_its_oldest_unacknowledged(east, west):
    mesh(east, west)
    east.do("PUT", S, {"replicated": True})
    east.do("PUT", f"{T}/subscriptions/local", {})
    # So that the two logs hold the records in different orders.
    east.pause(west)
    west.pause(east)
    east.append(f"e{n}" for n in range(10))
    west.append(f"w{n}" for n in range(10))
    east.pause(west, False)
    west.pause(east, False)
    settle(east, west)

    held = receive(east, 16)
    ack(east, held[:13] + held[14:])
    settle(east, west)
    east.kill()
    rest = receive(west)
    assert [record["value"] for record in rest] == [f"w{n}" for n in range(3, 10)]
    assert west.do("GET", f"{T}/subscriptions")["subscriptions"] == ["s"]

    west.append(["last"])
    ack(west, rest)
    east.start()
    settle(west, east)
    assert east.do("GET", S)["backlog"] == 1
    assert [record["value"] for record in receive(east)] == ["last"]


def test_a_position_passes_over_no_record_that_its_cluster_has_not_seen(east, west):
    east.replicate_to(west)
    east.do("PUT", T, {"partitions": 2})
    east.do("PUT", S, {"replicated": True})
    for turn in range(3):
        east.do("POST", f"{T}/records", {"records": [{"key": str(n), "value": n} for n in range(20)]})
        settle(east)
        west.append([f"w{turn}"])
        while records := receive(east):
            ack(east, records)
    settle(east)
    left = [record["value"] for _ in range(2) for record in receive(west)]
    assert sorted(left, key=str) == ["w0", "w1", "w2"]


def versions(region):
    return [(record["key_version"], record["value"]) for record in region.records()]


def write(region, value, version):
    records = [{"key": "a", "value": value, "expected_version": version}]
    return region.ask("POST", f"{T}/records", {"records": records})


def test_key_versions_have_one_home_which_moves_with_its_last_record(east, west, start):
    north = start("north")
    mesh(east, west, north)
    east.do("PUT", T, {"key_versions": True})
    assert write(east, "one", 0).ok
    settle(east)
    assert write(west, "refused", 1).json()["error"]["details"]["home"] == "east"

    east.pause(west)
    east.pause(north)
    assert write(east, "two", 1).ok
    assert east.run("topic", "home", "acme/shop/orders", "--move-to", "west") == "west\n"
    assert not write(east, "refused", 2).ok and not write(west, "refused", 1).ok
    east.pause(west, False)
    until(lambda: west.do("GET", f"{T}/home") == {"cluster": "west"})
    assert write(west, "three", 2).ok
    # North must not take the third before the second.
    until(lambda: west.link(north)["state"] == "stuck")
    east.pause(north, False)
    settle(east, west, north)
    for region in (east, west, north):
        assert versions(region) == [(1, "one"), (2, "two"), (3, "three")]


def test_a_lost_home_is_replaced_by_force_and_yields_when_it_returns(east, west):
    mesh(east, west)
    east.do("PUT", T, {"key_versions": True})
    assert write(east, "one", 0).ok
    settle(east, west)
    east.pause(west)
    assert write(east, "stranded", 1).ok
    east.kill()
    assert "by force" in west.refusal("PUT", f"{T}/home", {"cluster": "west"})["message"]
    west.run("topic", "home", "acme/shop/orders", "--move-to", "west", "--force")
    assert write(west, "two", 1).ok

    east.start()
    east.pause(west, False)
    until(lambda: east.do("GET", f"{T}/home") == {"cluster": "west"} and east.link(west)["state"] == "stuck")
    assert not write(east, "refused", 2).ok and "stranded" in east.values()
    east.do("DELETE", T)
    assert write(west, "three", 2).ok
    settle(west, east)
    assert versions(west) == [(1, "one"), (2, "two"), (3, "three")]
    # No record returns to its origin.
    assert versions(east) == versions(west)[1:]
