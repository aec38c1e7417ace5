import datetime
import gzip
import json

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
from security_suite.rig import s3_server, until

from .rig import CONNECTORS, topic


def drop(folder, name, data):
    """So that no half-written file is seen."""
    (folder / ".new").write_bytes(data)
    (folder / ".new").rename(folder / name)


def source(url, **settings):
    return {"type": "files_source", "url": url, "topic": "t", "settings": {"interval": "100ms"} | settings}


def test_files_of_every_format_are_read_once_and_a_bad_one_holds_up_no_other(esker, tmp_path):
    folder, day = tmp_path / "files", datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)
    folder.mkdir()
    drop(folder, "1.csv", "\ufeffReport\r\n\r\nid;at;zip\r\n1;2026-01-02;00123\r\n".encode())
    drop(folder, "2 broken.jsonl", b'{"id":0,"at":"2026-01-02"}\n{"id":')
    drop(folder, "3.jsonl.gz", gzip.compress(b'{"id":2,"at":"2026-01-02"}\n'))
    pq.write_table(pa.table({"id": [3], "at": [day], "tags": [["a"]]}), folder / "4.parquet")
    drop(folder, "5.parquet", b"PAR1 and no more")
    drop(folder, "_SUCCESS", b"x")
    esker.deploy("in", **source(folder.as_uri(), key_field="id", time_field="at"))
    esker.reaches("in", written=3, dead_lettered=2)
    records = esker.records(topic("t"))
    assert [(it["key"], it["event_time"]) for it in records] == [(key, "2026-01-02T00:00:00Z") for key in "123"]
    assert (records[0]["value"]["zip"], records[2]["value"]["tags"]) == ("00123", ["a"])
    assert "line 2" in esker.reasons("in")[0] and "Parquet" in esker.reasons("in")[1]

    drop(folder, "2 broken.jsonl", "".join(f'{{"id":{n},"at":"2026-01-02"}}\n' for n in range(4, 80_004)).encode())
    until(lambda: esker.job("in")["written"] > 3)
    esker.crash_and_restart()
    esker.reaches("in", written=80_003, dead_lettered=2)
    assert esker.sql("select count(*), count(distinct id) from t") == [[80_003, 80_003]]


def test_records_go_to_s3_in_each_format_and_come_back(start, tmp_path, monkeypatch):
    with s3_server(tmp_path, "lake") as variables:
        for name, value in (variables | {"no_proxy": "127.0.0.1"}).items():
            monkeypatch.setenv(name, value)
        esker, s3 = start("--allow-bucket", "s3://lake/{tenant}"), boto3.client("s3")
        esker.put("orders", [{"n": 1}, {"n": 2}], key="k")
        for form in "records", "jsonl", "parquet":
            esker.deploy(
                form, type="files_sink", url=f"s3://lake/public/{form}", topic="orders", settings={"format": form}
            )
            esker.reaches(form, written=2, backlog=0)
        keys = [it["Key"] for it in s3.list_objects_v2(Bucket="lake")["Contents"]]
        assert keys[0].startswith("public/jsonl/orders/") and keys[0].endswith(f"/{0:020}-{2:020}.jsonl")
        _, parquet, records = (s3.get_object(Bucket="lake", Key=key)["Body"].read() for key in keys)
        assert pq.read_table(pa.BufferReader(parquet))["_value"].to_pylist() == [b'{"n": 1}', b'{"n": 2}']
        assert [json.loads(line) for line in records.splitlines()] == esker.records(topic("orders"))
        esker.deploy("in", **source("s3://lake/public/jsonl"))
        esker.reaches("in", written=2)
        esker.crash_and_restart()
        s3.put_object(Bucket="lake", Key="public/jsonl/z.jsonl", Body=b'{"n":3}')
        esker.reaches("in", written=3)
        assert esker.got("t") == [{"n": 1}, {"n": 2}, {"n": 3}]
        for url in "s3://lake/acme", "s3://lake/public2", "s3://lake/public/../acme", "s3://lake":
            assert esker.refusal("PUT", f"{CONNECTORS}/c", source(url))["code"] == "forbidden", url


def test_a_wrong_setting_or_a_way_out_of_the_allowed_folder_is_refused(esker, tmp_path):
    (tmp_path / "files").mkdir()
    url = (tmp_path / "files").as_uri()
    cases = [(source(f"{url}/{way}"), "--allow-bucket") for way in ("..", "%2e%2E/server-0", "x/../..")]
    cases += [(source(f"{url}/x%2F..%2F.."), "write a bucket"), (source(f"{url}/missing"), "No such file")]
    cases += [
        (source(url, format="xml"), "jsonl, csv"),
        (source(url, key="id"), "key_field"),
        (source(url, interval="1ms"), "100ms"),
    ]
    for settings, reason in cases:
        assert reason in esker.refusal("PUT", f"{CONNECTORS}/c", settings)["message"], settings
