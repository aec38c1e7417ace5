"""The cold copy is plain Parquet: other tools read it, and agree with Esker."""

import json
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

QUERY = "select region, count(*) as n, avg(total) as mean, count(coupon) as coupons from {} group by 1 order by 1"


@pytest.fixture
def orders(server, tmp_path):
    generator = random.Random(1)
    path = tmp_path / "orders.jsonl"
    with path.open("w") as file:
        for number in range(40_000):
            order = {"id": number, "region": generator.choice("NESW"), "total": generator.randrange(10_000) / 100}
            order["note"] = "x" * generator.randrange(100)
            # A field that only the later files have.
            if number > 35_000:
                order["coupon"] = f"c{number % 7}"
            print(json.dumps(order), file=file)
    server.run("produce", "orders", path, "--key-field", "region")
    return path


def esker_rows(server):
    body = json.dumps({"query": QUERY.format("orders")}).encode()
    return json.loads(server.request("/v1/sql", body, Content_Type="application/json"))["rows"]


def test_duckdb_and_esker_agree_on_the_source_and_on_the_parquet(server, orders):
    source = duckdb.execute(QUERY.format("read_json(?, sample_size = -1)"), [str(orders)]).fetchall()
    expected = [[region, n, pytest.approx(mean), coupons] for region, n, mean, coupons in source]
    assert esker_rows(server) == expected
    server.run("topic", "offload", "orders")
    assert esker_rows(server) == expected
    parquet = duckdb.execute(QUERY.format("read_parquet(?, union_by_name = true)"), [server.files("orders")])
    assert [list(row) for row in parquet.fetchall()] == expected


def test_pyarrow_gets_the_original_bytes_from_the_parquet(server, orders):
    server.run("topic", "offload", "orders")
    values = [value for file in server.files("orders") for value in pq.read_table(file)["_value"].to_pylist()]
    assert values == orders.read_bytes().splitlines()


def test_pyarrow_appends_and_reads_in_the_arrow_encoding(server):
    arrow = "application/vnd.apache.arrow.stream"
    sent = pa.table({"_key": ["a", None, ""], "_value": [b"\xff", b"", None]})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, sent.schema) as writer:
        writer.write_table(sent)
    records = "/v1/topics/public/default/t/records"
    assert json.loads(server.request(records, sink.getvalue().to_pybytes(), Content_Type=arrow))["count"] == 3
    read = pa.ipc.open_stream(server.request(records, Accept=arrow)).read_all()
    assert read.select(["_offset", "_key", "_value"]).to_pydict() == {
        "_offset": [0, 1, 2],
        "_key": [b"a", None, b""],
        "_value": [b"\xff", b"", None],
    }
