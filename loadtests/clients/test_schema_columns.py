"""Typed columns follow a topic's schema: in every tier of Esker's SQL, and alike for DuckDB, pyarrow and PyIceberg."""

import base64
import json
import math
import random
import struct
import time
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import duckdb
import pyarrow.parquet as pq
import pytest
import requests
from conftest import Server
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import Table


@pytest.fixture(autouse=True)
def environment(monkeypatch: pytest.MonkeyPatch, request: pytest.FixtureRequest) -> None:
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ESKER_MERGE_AFTER", getattr(request, "param", "10m"))


class Topic:
    def __init__(self, server: Server, name: str = "t", **settings: Any) -> None:
        self.server, self.name, self.url = server, name, f"{server.url}/v1/topics/public/default/{name}"
        requests.put(self.url, json=settings).raise_for_status()

    def declare(self, kind: str, definition: Any, **more: str) -> None:
        answer = requests.put(f"{self.url}/schema", json={"type": kind, "definition": definition, **more})
        assert answer.ok, answer.text

    def append(self, values: Iterable[Any]) -> None:
        records = [
            {"value_base64": base64.b64encode(it).decode()} if isinstance(it, bytes) else {"value": it} for it in values
        ]
        answer = requests.post(f"{self.url}/records", json={"records": records})
        assert answer.ok, answer.text

    def offload(self) -> None:
        requests.post(f"{self.url}/offload").raise_for_status()

    def sql(self, query: str) -> Any:
        answer = requests.post(f"{self.server.url}/v1/sql", json={"query": query})
        assert answer.ok, answer.text
        return json.loads(answer.text, parse_float=Decimal)["rows"]

    def types(self) -> dict[str, str]:
        return {name: kind for name, kind, _ in self.sql(f"describe {self.name}") if not name.startswith("_")}

    def in_every_tier(self, query: str) -> Any:
        """The rows, which must be the same while the latest records are hot, in a shared file and in their own."""
        hot = self.sql(query)
        neighbour = Topic(self.server, "neighbour")
        neighbour.append([0])
        neighbour.offload()
        assert self.sql(query) == hot
        self.offload()
        assert self.sql(query) == hot
        return hot

    def iceberg(self) -> Table:
        return RestCatalog("esker", uri=f"{self.server.url}/iceberg").load_table(f"public.default.{self.name}")

    def check_all_agree(self, queries: list[str]) -> None:
        iceberg, parquet = duckdb.connect(), duckdb.connect()
        iceberg.register(self.name, self.iceberg().scan().to_arrow())
        parquet.read_parquet(self.server.files(self.name), union_by_name=True).create_view(self.name)
        for query in queries:
            expected = self.sql(query)
            assert expected, query
            for engine in (iceberg, parquet):
                rows = engine.sql(query).fetchall()
                assert [
                    [Decimal(str(it)) if isinstance(it, float) else it for it in row] for row in rows
                ] == expected, query


def of(kind: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, **more}


def record(**properties: Any) -> dict[str, Any]:
    return of("object", properties=properties)


def order_schema(evolved: bool) -> dict[str, Any]:
    added = {"zip": of("integer")} if evolved else {}
    return record(
        id=of("integer"),
        placed=of("string", format="date-time"),
        due=of("string", format="date"),
        total=of("number", multipleOf=0.01),
        status={"enum": ["new", "paid"]},
        address=record(city=of("string"), geo=record(lat=of("number")), **added),
        items=of("array", items=record(sku=of("string"), price=of("number"), **added)),
        tags=of("array", items=of("string")),
        stock=of("object", additionalProperties=of("integer")),
        **({"coupon": of("string")} if evolved else {"fax": of("string")}),
    )


def orders(first: int, evolved: bool) -> Iterable[dict[str, Any]]:
    generator = random.Random(first)
    for number in range(first, first + 100):
        added = {"zip": number % 7} if evolved else {}
        address = {"city": generator.choice(["Oslo", "Bergen", None]), "geo": {"lat": number / 4}, **added}
        item = {"sku": generator.choice("abc"), "price": generator.randrange(80) / 4, **added}
        yield {
            "id": number,
            "placed": f"2026-01-{number % 28 + 1:02}T00:30:00+01:00",
            "due": f"2026-{number % 12 + 1:02}-01",
            "total": generator.randrange(-999, 9999) / 100,
            "status": generator.choice(["new", "paid"]),
            "address": generator.choice([address, address, None]),
            "items": [item, {"sku": "z"}][: number % 3],
            "tags": generator.choice([None, [], ["x", "é"]]),
            "stock": {"north": number % 5, f"k{number}": 1},
            **({"coupon": f"c{number % 3}"} if evolved else {"fax": "f"}),
        }


QUERIES = [
    "select count(*), sum(total), min(total), count(address), count(fax) from t",
    "select address.city, count(*), max(address.geo.lat) from t group by 1 order by 1 nulls last",
    "select id, address['city'] from t where address['geo']['lat'] between 3 and 6 order by id",
    "select status, sum(items[1]['price']), count(items[2]['sku']) from t group by 1 order by 1",
    "select it['sku'], count(*), sum(it['price']) from (select unnest(items) as it from t) group by 1 order by 1",
    "select count(*), min(id) from t where placed < timestamptz '2026-01-05 00:00:00+00'",
    "select extract(month from due), sum(total) from t where due >= date '2026-10-01' group by 1 order by 1",
    "select stock['north'], count(*) from t group by 1 order by 1",
    "select id, tags from t where array_length(tags) = 2 or tags is null order by id limit 9",
    "select count(*) from t a join t b on a.id = b.id + 1 where a.address.city = b.address.city",
]
EVOLVED = "select coupon, count(address.zip), sum(items[1]['zip']), count(fax) from t group by 1 order by 1 nulls last"


@pytest.mark.parametrize("environment", ["100ms"], indirect=True)
def test_all_three_agree_before_and_after_a_schema_change_and_a_merge(server: Server) -> None:
    topic = Topic(server)
    topic.declare("json", order_schema(evolved=False))
    topic.append(orders(0, evolved=False))
    hot = [topic.sql(query) for query in QUERIES]
    topic.offload()
    assert [topic.sql(query) for query in QUERIES] == hot
    topic.check_all_agree(QUERIES)
    before, (first_file,) = topic.iceberg().schema(), server.files("t")

    topic.declare("json", order_schema(evolved=True))
    topic.append(orders(100, evolved=True))
    assert topic.in_every_tier(EVOLVED)[-1] == [None, 0, None, 100]
    topic.check_all_agree([*QUERIES, EVOLVED])
    after = topic.iceberg().schema()
    for name in ["address.geo.lat", "items.element.price", "stock.value", "fax"]:
        assert after.find_field(name) == before.find_field(name)

    deadline, count = time.monotonic() + 60, 200
    while first_file in server.files("t"):
        assert time.monotonic() < deadline, "the files were not merged"
        if count < 1200:
            topic.append(orders(count, evolved=True))
            topic.offload()
            count += 100
        time.sleep(0.2)
    topic.check_all_agree([*QUERIES, EVOLVED])


def test_a_topic_without_records_has_the_columns_of_its_schema(server: Server) -> None:
    topic = Topic(server, partitions=2)
    topic.declare("json", order_schema(evolved=False))
    types = topic.types()
    assert list(types) == ["id", "placed", "due", "total", "status", "address", "items", "tags", "stock", "fax"]
    assert (types["due"], types["total"], types["status"]) == ("Date32", "Decimal128(38, 2)", "Utf8")
    assert topic.sql("select count(address.geo.lat) from t") == [[0]]
    topic.append(orders(0, evolved=False))
    assert topic.in_every_tier("select count(distinct _partition), sum(stock['north']) from t") == [[2, 200]]
    assert topic.types() == types


def test_values_from_before_the_schema_and_values_that_do_not_fit_stay_in_sight(server: Server) -> None:
    topic = Topic(server)
    topic.append([{"id": 1, "at": "2026-01-01T00:00:00Z", "homeAddress": {"zipCode": 1}}, {"at": "soon"}])
    topic.offload()
    address = record(zipCode=of("integer"))
    topic.declare("json", record(id=of("integer"), at=of("string", format="date-time"), homeAddress=address))
    topic.append([{"id": "x", "homeAddress": "none"}, b"\xff", {"at": "2026-01-01T00:00:00.000000001Z"}])
    topic.append([{"homeAddress": {"zipCode": 2.5, "floor": 3}}])
    query = "select id, at, at__text, homeaddress.zipcode, homeAddress->>'floor', homeAddress__text from t"
    assert topic.in_every_tier(query) == [
        ["1", "2026-01-01T00:00:00Z", None, 1, None, None],
        [None, None, "soon", None, None, None],
        ["x", None, None, None, None, "none"],
        [None] * 6,
        [None, "2026-01-01T00:00:00Z", "2026-01-01T00:00:00.000000001Z", None, None, None],
        [None, None, None, 2.5, "3", None],
    ]
    assert topic.sql("select _offset from t where at__text is null and at is not null") == [[0]]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def long(number: int) -> bytes:
    return varint(number << 1 ^ number >> 63)


def sized(content: bytes) -> bytes:
    return long(len(content)) + content


def avro(**fields: Any) -> dict[str, Any]:
    return of("record", name="R", fields=[{"name": name, "type": kind} for name, kind in fields.items()])


def test_avro_scalars_keep_their_types_and_their_bounds_skip_files(server: Server) -> None:
    topic = Topic(server, validate=True)
    schema = avro(
        small=of("bytes", logicalType="decimal", precision=9, scale=2),
        large=of("bytes", logicalType="decimal", precision=38, scale=10),
        ratio="float",
        count="int",
        day=of("int", logicalType="date"),
        clock=of("int", logicalType="time-millis"),
        at=of("long", logicalType="timestamp-millis"),
        wall=of("long", logicalType="local-timestamp-micros"),
        raw="bytes",
    )
    topic.declare("avro", schema)

    def value(n: int, ratio: float) -> bytes:
        decimals = [sized(digits.to_bytes(16, signed=True)) for digits in (n * 128, n * (10**37 + 1))]
        numbers = map(long, [n, n, abs(n), n, n])
        return b"".join([*decimals, struct.pack("<f", ratio), *numbers, sized(b"\xff")])

    for values in ([value(-2, 0.5), value(-1, math.nan)], [value(1, 1.5), value(9, 2.5)]):
        topic.append(values)
        rows = topic.in_every_tier("select * exclude (_publish_time, _value) from t where _offset = 0")
    large = Decimal("-2000000000000000000000000000.0000000002")
    times = ["1969-12-30", "00:00:00.002", "1969-12-31T23:59:59.998Z", "1969-12-31T23:59:59.999998"]
    assert rows[0][-9:] == [Decimal("-2.56"), large, 0.5, -2, *times, {"base64": "/w=="}]
    assert topic.sql("select _offset from t where ratio > 2") == [[1], [3]]

    files, table = server.files("t"), topic.iceberg()
    stored = pq.read_table(files[0])
    assert [str(kind) for kind in stored.schema.types[-9:]] == [
        *["decimal128(9, 2)", "decimal128(38, 10)", "float", "int32", "date32[day]", "time64[us]"],
        *["timestamp[us, tz=UTC]", "timestamp[us]", "binary"],
    ]
    assert (stored["large"][0].as_py(), stored["_schema_version"].to_pylist()) == (large, [1, 1])
    for row_filter, file, offsets in [
        ("small = -1.28", 0, [1]),
        ("small = 1.28", 1, [2]),
        ("large < 0.0000000000", 0, [0, 1]),
        ("large > 0.0000000000", 1, [2, 3]),
        ("ratio > 2.0", 1, [3]),
        ("day < '1970-01-01'", 0, [0, 1]),
        ("clock > '00:00:00.005'", 1, [3]),
        ("at > '1970-01-01T00:00:00+00:00'", 1, [2, 3]),
        ("wall < '1970-01-01T00:00:00'", 0, [0, 1]),
    ]:
        scan = table.scan(row_filter)
        assert [task.file.file_path.removeprefix("file://") for task in scan.plan_files()] == [files[file]], row_filter
        assert scan.to_arrow()["_offset"].to_pylist() == offsets, row_filter


def test_a_renamed_avro_field_keeps_its_values_and_a_widened_one_its_digits(server: Server) -> None:
    topic = Topic(server, validate=True)
    topic.declare("avro", avro(name="string", n="int"))
    topic.append([sized(b"old") + long(1)])
    topic.offload()
    topic.append([sized(b"hot") + long(2)])
    evolved = avro(n="long", title="string")
    evolved["fields"][1]["aliases"] = ["name"]
    topic.declare("avro", evolved)
    topic.append([long(2**62) + sized(b"new")])
    assert topic.in_every_tier("select title, n from t") == [["old", 1], ["hot", 2], ["new", 2**62]]
    assert topic.types() == {"title": "Utf8", "n": "Int64"}
    assert topic.sql("select title from t where n > 2") == [["new"]]
    rows = topic.iceberg().scan(selected_fields=("title", "n", "n__int64")).to_arrow().sort_by("title")
    assert rows.to_pydict() == {"title": ["hot", "new", "old"], "n": [2, None, 1], "n__int64": [None, 2**62, None]}


def test_protobuf_messages_are_structs_lists_and_maps_for_every_reader(server: Server) -> None:
    topic = Topic(server, validate=True)
    topic.declare(
        "protobuf",
        """syntax = "proto3";
        message Order { uint64 id = 1; repeated Item items = 2; map<string, Item> spare = 3; State state = 4; }
        message Item { string sku = 1; repeated sint32 sizes = 2; }
        enum State { NEW = 0; PAID = 1; }""",
    )

    def field(number: int, content: bytes) -> bytes:
        return varint(number << 3 | 2) + varint(len(content)) + content

    item = field(1, b"a") + field(2, long(-1) + long(2))
    full = b"\x08" + varint(2**64 - 1) + field(2, item) + field(3, field(1, b"k") + field(2, item)) + b"\x20\x01"
    topic.append([full, b""])
    shown = {"sku": "a", "sizes": [-1, 2]}
    rows = topic.in_every_tier("select id, items, spare, state from t")
    assert rows == [[2**64 - 1, [shown], {"k": shown}, "PAID"], [0, [], {}, "NEW"]]
    topic.check_all_agree(["select id, items, spare, state, spare['k']['sizes'][2] from t order by _offset"])
