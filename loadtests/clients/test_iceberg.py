"""Each topic is an Iceberg table: PyIceberg finds it in the catalog, and reads what Esker and DuckDB read."""

import random
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb
import pytest
import requests
from conftest import Server
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import BadRequestError, NoSuchNamespaceError, NoSuchTableError
from pyiceberg.table import StaticTable, Table

QUERIES = [
    "select count(*), min(_offset), max(_offset) from orders",
    "select region, count(*), sum(total), count(note) from orders group by 1 order by 1",
    "select id, total from orders order by total desc, id limit 7",
    "select count(distinct _key), count(distinct note) from orders",
    "select count(*) from orders where paid and total between -10 and 40.5",
    "select id from orders where note is null and id % 97 = 0 order by 1",
    "select region, max(note) from orders where note like 'é%' group by 1 having count(*) > 3 order by 1",
    "select sum(case when paid then 1 else 0 end), min(total) from orders where region in ('N', 'W')",
    "select count(*) from orders a join orders b on a.id = b.id + 1 where a.region = b.region",
    "select id, rank() over (order by total, id) from orders where id < 9 order by 1",
]


@pytest.fixture(autouse=True)
def environment(monkeypatch: pytest.MonkeyPatch, request: pytest.FixtureRequest) -> None:
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ESKER_MERGE_AFTER", getattr(request, "param", "10m"))


@pytest.fixture
def catalog(server: Server) -> RestCatalog:
    return RestCatalog("esker", uri=f"{server.url}/iceberg")


def create(server: Server, topic: str, **settings: int) -> None:
    requests.put(f"{server.url}/v1/topics/{topic}", json=settings).raise_for_status()


def add_file(server: Server, values: Iterable[Any], topic: str = "orders") -> None:
    records = [{"key": f"k{place % 5}", "value": value} for place, value in enumerate(values)]
    url = f"{server.url}/v1/topics/public/default/{topic}"
    requests.post(f"{url}/records", json={"records": records}).raise_for_status()
    requests.post(f"{url}/offload").raise_for_status()


def orders(first: int, **more: Any) -> list[dict[str, Any]]:
    generator = random.Random(first)
    return [
        {
            "id": number,
            "region": generator.choice("NESW"),
            "total": generator.randrange(-400, 400) / 4,
            "paid": generator.random() < 0.5,
            "note": generator.choice([None, "", f"é{number}"]),
            **more,
        }
        for number in range(first, first + 200)
    ]


def planned(table: Table, row_filter: str = "true") -> list[str]:
    return sorted(task.file.file_path.removeprefix("file://") for task in table.scan(row_filter).plan_files())


def check_all_agree(server: Server, catalog: RestCatalog, queries: list[str]) -> Table:
    before = server.files("orders")
    table, files = catalog.load_table("public.default.orders"), server.files("orders")
    # A merge may come in between.
    assert planned(table) in (before, files)
    iceberg, parquet = duckdb.connect(), duckdb.connect()
    iceberg.register("orders", table.scan().to_arrow())
    parquet.read_parquet(files, union_by_name=True).create_view("orders")
    everything = "select * from orders order by _offset"
    assert iceberg.sql(everything).to_arrow_table() == parquet.sql(everything).to_arrow_table()
    for query in queries:
        expected = requests.post(f"{server.url}/v1/sql", json={"query": query}).json()["rows"]
        assert expected, query
        for engine in (iceberg, parquet):
            assert [list(row) for row in engine.sql(query).fetchall()] == expected, query
    return table


@pytest.mark.parametrize("environment", ["100ms"], indirect=True)
def test_all_three_agree_through_offloads_new_columns_and_a_merge(server: Server, catalog: RestCatalog) -> None:
    add_file(server, orders(0))
    first = check_all_agree(server, catalog, QUERIES)
    add_file(server, orders(200, coupon="c"))
    queries = [*QUERIES, "select coupon, count(*) from orders group by 1 order by 2, 1 nulls last"]
    second = check_all_agree(server, catalog, queries)
    assert second.schema().fields[:-1] == first.schema().fields
    assert second.metadata.table_uuid == first.metadata.table_uuid

    for start in range(400, 1600, 200):
        add_file(server, orders(start, coupon=f"c{start}"))
    deadline = time.monotonic() + 60
    while len(server.files("orders")) > 1:
        assert time.monotonic() < deadline, "the files were not merged"
        time.sleep(0.3)
    merged = check_all_agree(server, catalog, queries)
    assert [table.scan().to_arrow().num_rows for table in (first, second, merged)] == [200, 400, 1600]
    assert StaticTable.from_metadata(merged.metadata_location).metadata == merged.metadata


def test_a_filter_skips_files_by_their_statistics_and_loses_no_row(server: Server, catalog: RestCatalog) -> None:
    long = "é" * 100
    add_file(server, [{"id": -5, "x": -1.5, "s": "a", "ok": False}, {"id": 3, "x": -0.0, "s": "b", "ok": False}])
    add_file(server, [{"id": 300, "x": 0.5, "s": long + "a", "ok": True}, {"id": 2**62, "s": long + "z", "ok": True}])
    add_file(server, [{"id": 7, "x": 9.5, "s": "c", "new": 1}, {"id": "seven", "x": 10.5, "s": "d", "new": 2}])
    table, files = catalog.load_table("public.default.orders"), server.files("orders")
    for row_filter, in_files, offsets in [
        ("_offset >= 4", [2], [4, 5]),
        ("id < 0", [0], [0]),
        (f"id = {2**62}", [1], [3]),
        ("id = 100", [], []),
        ("id__text = 'seven'", [2], [5]),
        ("x = 0.0", [0], [1]),
        ("x > 10.0", [2], [5]),
        ("x is null", [1], [3]),
        ("ok = true", [1], [2, 3]),
        (f"s = '{long}a'", [1], [2]),
        (f"s > '{long}y'", [1], [3]),
        ("s <= 'b'", [0], [0, 1]),
        ("new = 2", [2], [5]),
        ("new is null", [0, 1], [0, 1, 2, 3]),
        ("_value is not null", [0, 1, 2], [0, 1, 2, 3, 4, 5]),
        ("_publish_time < '2020-01-01T00:00:00+00:00'", [], []),
    ]:
        assert planned(table, row_filter) == [files[index] for index in in_files], row_filter
        assert sorted(table.scan(row_filter).to_arrow()["_offset"].to_pylist()) == offsets, row_filter


def test_statistics_span_a_files_row_groups(server: Server, catalog: RestCatalog, tmp_path: Path) -> None:
    path = tmp_path / "numbers.jsonl"
    path.write_text("".join(f'{{"n":{n}}}\n' for n in range(-5, 0)) + "{}\n" * 140_000 + '{"late":1}\n')
    server.run("produce", "orders", path)
    server.run("topic", "offload", "orders")
    table = catalog.load_table("public.default.orders")
    assert table.scan("n = -5").to_arrow()["_offset"].to_pylist() == [0]
    assert table.scan("late = 1").to_arrow()["_offset"].to_pylist() == [140_005]
    assert planned(table, "n >= 0") == []
    for task in table.scan().plan_files():
        groups = "select min(coalesce(dictionary_page_offset, data_page_offset)) from parquet_metadata(?)"
        file = task.file.file_path.removeprefix("file://")
        starts = duckdb.execute(f"{groups} group by row_group_id order by 1", [file]).fetchall()
        assert task.file.split_offsets == [start for (start,) in starts]


def test_a_table_of_several_manifests_lists_each_file_once(server: Server, catalog: RestCatalog) -> None:
    for number in range(33):
        add_file(server, [{"id": number}])
    catalog.load_table("public.default.orders")
    add_file(server, [{"id": 33, "new": True}])
    table = catalog.load_table("public.default.orders")
    assert [manifest.sequence_number for manifest in table.current_snapshot().manifests(table.io)] == [1, 2]
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == list(range(34))
    assert table.scan("new = true").to_arrow()["id"].to_pylist() == [33]


def test_an_empty_topic_has_no_snapshot_and_each_partition_is_a_table(server: Server, catalog: RestCatalog) -> None:
    create(server, "public/default/empty")
    empty = catalog.load_table("public.default.empty")
    assert (empty.current_snapshot(), empty.scan().to_arrow().num_rows) == (None, 0)

    create(server, "public/default/orders", partitions=2)
    add_file(server, orders(0))
    with pytest.raises(BadRequestError, match="each partition is an Iceberg table of its own: load orders-partition-0"):
        catalog.load_table("public.default.orders")
    assert not catalog.table_exists("public.default.orders")
    names = [("public", "default", name) for name in ("empty", "orders-partition-0", "orders-partition-1")]
    assert catalog.list_tables("public.default") == names
    assert RestCatalog("paged", uri=catalog.uri, **{"rest-page-size": "1"}).list_tables("public.default") == names
    ids = [id for name in names[1:] for id in catalog.load_table(name).scan().to_arrow()["id"].to_pylist()]
    assert sorted(ids) == list(range(200))


def test_the_catalog_lists_tenants_then_their_namespaces(server: Server, catalog: RestCatalog) -> None:
    for topic in ["acme/eu/a", "acme/eu/b.c", "acme/us/a", "acme-2/eu/a"]:
        create(server, topic)
    assert sorted(catalog.list_namespaces()) == [("acme",), ("acme-2",), ("public",)]
    assert catalog.list_namespaces("acme") == [("acme", "eu"), ("acme", "us")]
    assert (catalog.list_namespaces("acme.eu"), catalog.list_tables("acme")) == ([], [])
    assert catalog.list_tables("acme.eu") == [("acme", "eu", "a"), ("acme", "eu", "b.c")]
    assert catalog.load_namespace_properties("acme.eu") == {}
    assert [catalog.namespace_exists(name) for name in ("acme", "acme.us", "acme.asia")] == [True, True, False]
    assert [catalog.table_exists(("acme", "eu", name)) for name in ("b.c", "d")] == [True, False]
    with pytest.raises(NoSuchNamespaceError):
        catalog.list_tables("acme.asia")
    for missing in ["acme.eu.d", "acme.a", "acme.eu.a.snapshots", "acme.eu.a$files"]:
        with pytest.raises(NoSuchTableError):
            catalog.load_table(missing)


def test_writes_and_bad_requests_are_refused_in_icebergs_shape(server: Server, catalog: RestCatalog) -> None:
    create(server, "public/default/orders")
    tables = "namespaces/public%1Fdefault/tables"
    for method, path, status, kind, cause in [
        ("POST", "namespaces", 403, "ForbiddenException", "read-only"),
        ("POST", f"{tables}/orders", 403, "ForbiddenException", "read-only"),
        ("DELETE", f"{tables}/orders", 403, "ForbiddenException", "read-only"),
        ("POST", "tables/rename", 403, "ForbiddenException", "read-only"),
        ("GET", "views", 404, "NotFoundException", "/iceberg/v1/views"),
        ("GET", f"{tables}?pageSize=0", 400, "BadRequestException", "at least 1"),
        ("GET", f"{tables}?pageToken=a/b", 400, "BadRequestException", "pageToken"),
        ("GET", f"{tables}/orders?snapshot=all", 400, "BadRequestException", "unknown parameter"),
        ("GET", f"{tables}/%FF", 400, "BadRequestException", "UTF-8"),
    ]:
        answer = requests.request(method, f"{server.url}/iceberg/v1/{path}")
        error = answer.json()["error"]
        assert (answer.status_code, error["code"], error["type"]) == (status, status, kind), path
        assert cause in error["message"]
    assert catalog.table_exists("public.default.orders")
