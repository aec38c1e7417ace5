"""Transactions over HTTP and WebSocket, and as SQL and Parquet readers see them."""

import json

import duckdb
import pyarrow
import pytest
from replication_suite.region import Region, T
from security_suite.guarded import SECRET, forge
from security_suite.rig import until
from websockets.sync.client import connect

OUT, S = f"{T}_out", f"{T}/subscriptions/s"


@pytest.fixture
def esker(tmp_path):
    (tmp_path / "secret").write_bytes(SECRET)
    region = Region("default", tmp_path, ["--auth-secret-file", tmp_path / "secret"])
    region.http.headers.update(bearer(sub="root", esker_admin=True))
    region.start()
    region.do("PUT", S, {})
    region.append([1, 2])
    yield region
    region.kill()


def bearer(**claims):
    return {"authorization": f"Bearer {forge(claims)}"}


def staged(esker, value, **settings):
    transaction = esker.do("POST", "/v1/transactions", settings)["id"]
    esker.do("POST", f"{OUT}/records?transaction={transaction}", {"records": [{"key": "k", "value": {"v": value}}]})
    return transaction


def test_no_reader_sees_what_is_open_or_aborted(esker):
    def seen():
        by_sql = esker.do("POST", "/v1/sql", {"query": "select v from acme.shop.orders_out order by _offset"})["rows"]
        esker.do("POST", f"{OUT}/offload")
        files = [file["url"].removeprefix("file://") for file in esker.do("GET", f"{OUT}/files")["files"]]
        in_files = duckdb.sql(f"select v from read_parquet({files}) order by _offset").fetchall()
        by_key = esker.do("GET", f"{OUT}/records?key=k")["records"]
        values = [value["v"] for value in esker.values(OUT)]
        assert [v for (v,) in by_sql] == [v for (v,) in in_files] == [it["value"]["v"] for it in by_key] == values
        return values

    late, aborted = staged(esker, "late"), staged(esker, "aborted")
    esker.append([{"v": "plain"}], OUT, key="k")
    esker.do("POST", f"{S}/ack?transaction={late}", {"offsets": [0]})
    esker.do("POST", f"{S}/ack?transaction={aborted}", {"offsets": [1]})
    esker.do("POST", f"/v1/transactions/{aborted}/abort")
    assert seen() == ["plain"] and esker.do("GET", S)["backlog"] == 2

    esker.kill()
    esker.start()
    answers = [esker.do("POST", f"/v1/transactions/{late}/commit") for _ in range(2)]
    assert answers[0] == answers[1]
    assert answers[0]["appended"] == [{"topic": "acme/shop/orders_out", "first_offset": 1, "count": 1}]
    assert seen() == ["plain", "late"]
    assert [record["value"] for record in esker.do("POST", f"{S}/receive", {"wait": "10s"})["records"]] == [2]
    for path in (f"{aborted}/commit", f"{late}/abort"):
        assert esker.refusal("POST", f"/v1/transactions/{path}")["code"] == "transaction_ended"


def test_a_commit_may_begin_the_next(esker):
    commit = f"/v1/transactions/{staged(esker, 'first')}/commit"
    assert "timeout" in esker.refusal("POST", commit, {"next": {"timeout": "2h"}})["message"]
    answer = esker.do("POST", commit, {"next": {}})
    following = answer.pop("next")
    assert answer == esker.do("POST", commit) and following["state"] == "open"
    esker.do("POST", f"{OUT}/records?transaction={following['id']}", {"records": [{"value": "second"}]})
    assert esker.values(OUT) == [{"v": "first"}]
    esker.do("POST", f"/v1/transactions/{following['id']}/commit")
    assert esker.values(OUT) == [{"v": "first"}, "second"]


def test_the_last_append_may_commit_and_a_refused_one_does_not(esker):
    transaction = staged(esker, "first")
    esker.do("POST", f"{S}/ack?transaction={transaction}", {"offsets": [0]})
    within, last = f"{OUT}/records?transaction={transaction}", {"records": [{"value": "last"}]}
    for cause, path, body in [
        ("names a transaction", f"{OUT}/records?commit=true", last),
        ("only with commit=true", f"{within}&next=60s", last),
        ("timeout", f"{within}&commit=true&next=2h", last),
        ("key_versions", f"{within}&commit=true", {"records": [{"key": "k", "value": 0, "expected_version": 0}]}),
    ]:
        assert cause in esker.refusal("POST", path, body)["message"]
    assert esker.values(OUT) == [] and esker.do("GET", S)["backlog"] == 2

    answer = esker.do("POST", f"{within}&commit=true&next=60s", last)
    following = answer["commit"].pop("next")["id"]
    assert esker.values(OUT) == [{"v": "first"}, "last"] and esker.do("GET", S)["backlog"] == 1
    assert esker.refusal("POST", f"{within}&commit=true", last)["details"]["state"] == "committed"
    assert answer["commit"] == esker.do("POST", f"/v1/transactions/{transaction}/commit")
    only = esker.do("POST", f"{OUT}/records?transaction={following}&commit=true", last)["commit"]
    assert only["appended"] == [{"topic": "acme/shop/orders_out", "first_offset": 2, "count": 1}] and "next" not in only


def test_an_abandoned_one_times_out(esker):
    transaction = staged(esker, "late", timeout="2s")
    until(lambda: esker.do("GET", f"/v1/transactions/{transaction}")["state"] == "timed_out")
    assert "timed out" in esker.refusal("POST", f"/v1/transactions/{transaction}/commit")["message"]
    assert esker.values(OUT) == []


def test_only_its_subject_can_use_it(esker):
    transaction, other = staged(esker, "own"), bearer(sub="other")
    esker.do("PUT", "/v1/tenants/acme/roles/other", {"grants": [{"rights": ["admin"]}]})
    for method, path, body in [
        ("GET", f"/v1/transactions/{transaction}", None),
        ("POST", f"/v1/transactions/{transaction}/commit", None),
        ("POST", f"/v1/transactions/{transaction}/abort", None),
        ("POST", f"{OUT}/records?transaction={transaction}", {"records": [{"value": 0}]}),
        ("POST", f"{T}/records?transaction={transaction}&commit=true", {"records": [{"value": 0}]}),
        ("POST", f"{S}/ack?transaction={transaction}", {"offsets": [0]}),
    ]:
        assert esker.ask(method, path, body, headers=other).status_code == 404, path
    esker.do("POST", f"/v1/transactions/{transaction}/commit")
    assert esker.values(OUT) == [{"v": "own"}] and esker.do("GET", S)["backlog"] == 2


def test_frames_need_not_be_awaited_and_a_refused_one_aborts(esker):
    url = f"{esker.url.replace('http', 'ws')}{T}/ws?subscription=s&credit=2"
    with connect(url, proxy=None, additional_headers=bearer(sub="root", esker_admin=True)) as socket:

        def exchange(*frames):
            for frame in frames:
                socket.send(frame if isinstance(frame, bytes) else json.dumps(frame))
            return [json.loads(socket.recv(timeout=20)) for _ in frames]

        ack_ids = [record["ack_id"] for record in json.loads(socket.recv(timeout=20))["records"]]
        for bad in ([{"type": "append", "records": [{}]}], []):
            within = {"transaction": exchange({"type": "begin"})[0]["transaction"]}
            table = pyarrow.table({"_value": [b"4"]}, metadata={"esker.transaction": within["transaction"]})
            with pyarrow.ipc.new_stream(sink := pyarrow.BufferOutputStream(), table.schema) as stream:
                stream.write_table(table)
            frames = [{"type": "append", "records": [{"value": 3}]}, {"type": "ack", "ack_ids": ack_ids}, *bad]
            frames = [*(frame | within for frame in frames), sink.getvalue().to_pybytes(), {"type": "commit"} | within]
            outcome = exchange(*frames)[-1]["type"], esker.values(), esker.do("GET", S)["acked"]
            assert outcome == (("error", [1, 2], 0) if bad else ("committed", [1, 2, 3, 4], 2))
