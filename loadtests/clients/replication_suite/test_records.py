"""What arrives over a link."""

import json

import duckdb
import pytest
from security_suite.rig import until

from .region import NAMESPACE, T, mesh, settle


def test_a_record_arrives_whole_with_its_origin_and_only_one_way(east, west):
    east.replicate_to(west)
    headers = [{"name": "h", "value": "1"}, {"name": "h", "value_base64": "/w=="}]
    times = {"event_time": "2020-01-01T00:00:00.000001Z", "deliver_at": "2021-01-01T00:00:00Z"}
    records = [{"key": "", "value": {"n": 1}, "header_list": headers, **times}, {"key": "k", "tombstone": True}]
    records += [{"key_base64": "/w==", "value_base64": "AP8="}, {"value_text": "x" * 5_000_000}]
    west.append(["own"])
    east.do("POST", f"{T}/records", {"records": records})
    east.append(["private"], "/v1/topics/acme/other/orders")
    east.do("PUT", "/v1/topics/acme/shop/temporary:1", {})
    settle(east)

    own, *copies = west.records()
    assert "origin" not in own and len(east.records()) == 4
    for sent, copy in zip(east.records(), copies, strict=True):
        place = {name: sent.pop(name) for name in ("offset", "publish_time")}
        assert copy.pop("origin") == {"cluster": "east", **place}
        assert {name: it for name, it in copy.items() if name not in place} == sent
    assert west.ask("GET", "/v1/topics/acme/other/orders").status_code == 404
    assert west.do("GET", "/v1/topics/acme/shop")["topics"] == ["orders"]

    hot = west.records()
    west.do("POST", f"{T}/offload")
    assert west.records() == hot
    query, origins = "select _origin_cluster, _origin_offset from {} order by _offset", [[None, None]]
    origins += [["east", offset] for offset in range(4)]
    assert west.do("POST", "/v1/sql", {"query": query.format("acme.shop.orders")})["rows"] == origins
    files = [file["url"].removeprefix("file://") for file in west.do("GET", f"{T}/files")["files"]]
    assert [list(row) for row in duckdb.sql(query.format(f"read_parquet({files})")).fetchall()] == origins


@pytest.mark.parametrize("config", [{}, {"key_versions": True}])
def test_a_backlog_arrives_whole_from_the_bucket_without_what_has_been_erased(east, west, config):
    def write(numbers):
        for first in numbers[::3000]:
            records = [
                {"key": f"k{n % 100}", **({"tombstone": True} if n % 11 == 0 else {"value": [n, "x" * 100]})}
                for n in range(first, first + 3000)
            ]
            east.do("POST", f"{T}/records", {"records": records, "producer": {"name": "p", "sequence": first}})

    east.replicate_to(west, paused=True)
    east.do("PUT", T, config)
    write(range(12_000))
    east.do("POST", f"{T}/offload")
    east.do("DELETE", f"{T}/keys/k7")
    east.pause(west, False)
    settle(east)
    east.pause(west)
    east.do("POST", f"{T}/offload")
    write(range(12_000, 42_000))
    east.do("POST", f"{T}/offload")
    write(range(42_000, 45_000))
    east.pause(west, False)
    settle(east)
    copies = west.records()
    assert len(copies) == 45_000 - 120
    for sent, copy in zip(east.records(), copies, strict=True):
        origin = copy.pop("origin")
        assert copy | origin == sent | {"cluster": "east"}


def test_a_mesh_of_ten_has_each_record_once_in_its_origins_order(start):
    regions = [start(f"r{number}") for number in range(10)]
    mesh(*regions)
    for turn in range(5):
        for region in regions:
            region.append([[region.name, turn * 20 + n] for n in range(20)])
    settle(*regions)
    for region in regions:
        values = region.values()
        assert len(values) == 1000
        for origin in regions:
            assert [n for name, n in values if name == origin.name] == list(range(100))


def test_settings_partitions_and_schemas_come_along(east, west):
    def schema(*fields):
        fields = [{"name": name, "type": "long", "default": 0} for name in fields]
        return {"type": "avro", "definition": json.dumps({"type": "record", "name": "Order", "fields": fields})}

    typed, parted = f"{T}-typed", f"{T}-parted"
    east.replicate_to(west)
    west.do("PUT", f"{typed}/schema", schema("local"))
    east.do("PUT", f"{typed}/schema", schema("n"))
    east.do("POST", f"{typed}/records", {"records": [{"value_base64": "Dg=="}]})
    east.do("PUT", parted, {"partitions": 2, "retention": {"time": "7d"}})
    for partitions in (2, 5):
        east.do("PATCH", parted, {"partitions": partitions})
        east.do("POST", f"{parted}/records", {"records": [{"key": str(n), "value": n} for n in range(50)]})
        settle(east)
    assert west.do("GET", parted)["config"] == east.do("GET", parted)["config"]
    for partition in (f"{parted}-partition-{index}" for index in range(5)):
        assert west.values(partition) == east.values(partition) != []
    assert west.do("POST", "/v1/sql", {"query": 'select n from acme.shop."orders-typed"'})["rows"] == [[7]]


def test_earlier_topics_are_sent_and_a_namespace_overrules_its_tenant(east, west):
    other = "/v1/topics/acme/other/orders"
    east.append([1])
    east.append([2], other)
    east.do("PUT", "/v1/links/west", {"url": west.url})
    east.do("PATCH", NAMESPACE, {"replicate_to": []})
    east.do("PATCH", "/v1/tenants/acme", {"replicate_to": ["west"]})
    settle(east)
    assert west.values(other) == [2] and west.ask("GET", T).status_code == 404


def test_a_topic_that_is_deleted_and_made_again_on_either_side_confuses_nothing(east, west):
    east.replicate_to(west)
    east.append([0, 1, 2])
    settle(east)
    east.do("DELETE", T)
    east.append([3])
    settle(east)
    assert west.values() == [0, 1, 2, 3]
    west.do("DELETE", T)
    east.append([4])
    settle(east)
    assert west.values() == [3, 4]


def test_only_what_a_transaction_commits_is_sent(east, west):
    east.replicate_to(west)
    for end in ("abort", "commit", None):
        transaction = east.do("POST", "/v1/transactions")["id"]
        east.do("POST", f"{T}/records?transaction={transaction}", {"records": [{"value": end}]})
        if end:
            east.do("POST", f"/v1/transactions/{transaction}/{end}")
    settle(east)
    assert west.values() == ["commit"]


def test_retention_of_acknowledged_records_waits_for_the_link(east, west):
    unlinked = "/v1/topics/acme/other/orders"
    east.replicate_to(west, paused=True)
    for topic in (T, unlinked):
        east.do("PUT", topic, {"retention": {"acknowledged": True}})
        east.do("PUT", f"{topic}/subscriptions/s", {})
        east.append([0, 1], topic)
        east.do("POST", f"{topic}/subscriptions/s/ack", {"offsets": [0, 1]})
    until(lambda: east.do("GET", unlinked)["start_offset"] == 2)
    assert east.do("POST", f"{T}/offload")["start_offset"] == 0
    west.do("PUT", T, {})
    east.pause(west, False)
    until(lambda: east.do("GET", T)["start_offset"] == 2)
    assert west.values() == [0, 1]
