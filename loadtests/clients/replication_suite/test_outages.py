"""Links across crashes and restores."""

import copy
import itertools
import os
import random
import signal
import time

from security_suite.rig import local_cluster, until

from .region import T, mesh, settle


def test_writes_go_on_while_a_link_is_down_and_it_catches_up_from_the_bucket(east, west):
    east.replicate_to(west)
    west.kill()
    east.append(range(5000))
    assert east.do("POST", f"{T}/offload")["hot_bytes"] == 0
    east.kill()
    east.start()
    until(lambda: (link := east.link(west))["state"] == "down" and link["lag_records"] == 5000)
    link = east.link(west)
    assert link["lag_seconds"] > 0 and not link["caught_up"] and "refused" in link["error"]
    until(lambda: 'esker_link_lag_records{link="west"} 5000' in east.ask("GET", "/metrics").text)
    assert 'esker_link_failing{link="west"} 1' in east.ask("GET", "/metrics").text
    west.start()
    settle(east)
    assert west.values() == list(range(5000)) and east.link(west)["state"] == "up"


def test_each_record_arrives_once_while_either_side_is_killed(east, west):
    mesh(east, west)
    chance, written = random.Random(1), 0
    for _ in range(8):
        for region in (east, west):
            region.append([[region.name, written + n, "x" * 500] for n in range(2000)])
        written += 2000
        time.sleep(chance.uniform(0, 0.05))
        victim = chance.choice([east, west])
        victim.kill()
        victim.start()
    settle(east, west)
    for values in (east.values(), west.values()):
        for origin in ("east", "west"):
            assert [n for name, n, _ in values if name == origin] == list(range(written))


def test_links_from_and_to_a_cluster_go_on_when_a_broker_is_killed(west):
    with local_cluster("--segment-size", "256KiB") as ((victim, lost), (_, url)):
        cluster, topics = copy.copy(west), [f"{T}{number}" for number in range(8)]
        cluster.name, cluster.url = "default", url
        cluster.replicate_to(west)
        west.replicate_to(cluster, url=lambda _: f"{lost},{url}")
        for turn in range(6):
            for region, topic in itertools.product((cluster, west), topics):
                records = [{"value": [region.name, 200 * turn + n]} for n in range(200)]
                body = {"records": records, "producer": {"name": "p", "sequence": 200 * turn}}
                until(lambda region=region, topic=topic, body=body: region.ask("POST", f"{topic}/records", body).ok)
            if turn == 2:
                os.kill(victim, signal.SIGKILL)
        settle(west, cluster)
        for region, topic, origin in itertools.product((cluster, west), topics, ("default", "west")):
            assert [n for name, n in region.values(topic) if name == origin] == list(range(1200))


def written_and_half_offloaded(east, west, loser):
    east.replicate_to(west)
    east.append([0, 1])
    settle(east)
    loser.run("cluster", "offload")
    east.append([2, 3])
    settle(east)


def test_a_restored_receiver_is_sent_what_it_lost(east, west):
    written_and_half_offloaded(east, west, west)
    west.restore()
    until(lambda: west.values() == [0, 1, 2, 3])


def test_a_restored_sender_is_not_taken_to_repeat_itself(east, west):
    written_and_half_offloaded(east, west, east)
    east.restore()
    east.append([4])
    assert east.values() == [0, 1, 4] and east.link(west)["state"] == "paused"
    east.pause(west, False)
    settle(east)
    assert west.values() == [0, 1, 2, 3, 4]
