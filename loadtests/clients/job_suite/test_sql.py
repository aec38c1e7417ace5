from .rig import FUNCTIONS, topic

JSON = {"content-type": "application/json"}
HOURLY = "select date_bin(interval '1 hour', _event_time) as hour, count(*) as n, sum(x) as total from t group by 1"


def at(esker, *times_and_values, name="t"):
    records = [{"event_time": f"2026-01-01T{time}:00Z", "value": {"x": x}} for time, x in times_and_values]
    esker.do("POST", f"{topic(name)}/records", {"records": records})


def hours(esker, name="hourly"):
    return [(row["hour"][11:13], row["n"], row["total"]) for row in esker.got(name)]


def test_a_filter_backfills_from_the_bucket_goes_on_live_and_keeps_records_as_they_are(esker):
    fields = {"key": "k", "headers": {"h": "1"}, "event_time": "2026-01-01T10:00:00Z"}
    esker.do("POST", f"{topic('t')}/records", data='{"records":[{"value":{"total":200.50}}]}', headers=JSON)
    esker.put("t", [{"total": 1}, "no object", {"total": 300}], **fields)
    esker.do("POST", f"{topic('t')}/offload")
    esker.deploy("big", sql="select * from t where total > 100")
    esker.do("PUT", f"{FUNCTIONS}/new", {"sql": "select * from t", "output": "public/default/new"})
    esker.put("t", [{"total": 400}])
    esker.reaches("big", state="running", read=5, written=3, backlog=0, dead_lettered=0)
    assert '{"total":200.50}' in esker.ask("GET", f"{topic('big')}/records").text
    assert fields.items() <= esker.records(topic("big"))[1].items()
    esker.reaches("new", read=1)
    assert esker.got("new") == [{"total": 400}]
    assert (
        'esker_job_written_records_total{kind="function",name="public/default/big"} 3'
        in esker.ask("GET", "/metrics").text
    )


def test_columns_become_fields_a_key_and_a_route(esker):
    esker.put("t", [{"id": 1, "country": "DE"}, {"id": 2, "country": None}, {"id": 3, "country": "a b"}])
    esker.put("t", [{"id": 4, "country": "t"}])
    esker.deploy("routed", sql="select id as _key, country as _topic, id * 2 as twice from t")
    esker.deploy("more", sql="select *, lower(t.country) as code from t where id = 1")
    esker.reaches("routed", read=4, written=2)
    assert [(it["key"], it["value"]) for it in esker.records(topic("DE"))] == [("1", {"twice": 2})]
    assert esker.got("routed") == [{"twice": 4}]
    assert ["not a valid topic name" in esker.reasons("routed")[0], "never end" in esker.reasons("routed")[1]] == [
        True
    ] * 2
    esker.reaches("more", read=4)
    assert esker.got("more") == [{"id": 1, "country": "DE", "code": "de"}]


def test_columns_may_come_later_and_widen_but_a_stray_value_is_a_dead_letter(esker):
    esker.deploy("f", sql="select userid, 100 / total as share from t where total >= 0")
    for values in [{"other": 1}], [{"userId": 1, "total": 10}, {"total": 0}, {"total": "n/a"}], [{"total": 0.5}]:
        count = esker.put("t", values)
        esker.reaches("f", read=count["first_offset"] + count["count"])
    # The table's own column is text by now.
    esker.do("PUT", f"{FUNCTIONS}/f", esker.job("f")["settings"])
    esker.crash_and_restart()
    esker.put("t", [{"total": 20}])
    esker.reaches("f", read=6)
    assert esker.got("f") == [{"userId": user, "share": share} for user, share in [(1, 10), (None, 200), (None, 5)]]
    assert ["zero" in esker.reasons("f")[0], '"total" does not fit' in esker.reasons("f")[1]] == [True, True]
    letter = esker.records(topic("f-DLQ"))[1]
    assert (letter["value"], letter["headers"]["esker-origin-offset"]) == ({"total": "n/a"}, "3")


def test_a_schema_that_comes_later_gives_columns_for_avro(esker):
    esker.deploy("f", sql="select n from t where n > 1")
    esker.reaches("f", state="running")
    schema = {"type": "record", "name": "R", "fields": [{"name": "n", "type": "long"}]}
    esker.do("PUT", f"{topic('t')}/schema", {"type": "avro", "definition": schema})
    esker.say("t", ["\x02", "\x06"])
    esker.reaches("f", read=2)
    assert esker.got("f") == [{"n": 3}]


def test_a_window_closes_after_its_lateness_and_outlasts_a_crash(esker):
    at(esker, ("10:10", 1), ("11:05", 2), ("10:59", 4))
    esker.put("t", [{"x": 64}])
    esker.deploy("hourly", sql=HOURLY, lateness="10m")
    esker.reaches("hourly", read=4, written=0, backlog=4, dead_lettered=1)
    esker.crash_and_restart()
    at(esker, ("11:10", 8), ("10:30", 16))
    esker.reaches("hourly", read=6, written=1, late=1, backlog=5)
    esker.crash_and_restart()
    at(esker, ("13:00", 32))
    esker.reaches("hourly", read=7, written=2, dead_lettered=2, backlog=1)
    assert hours(esker) == [("10", 2, 5), ("11", 2, 10)]
    assert esker.records(topic("hourly"))[0]["event_time"] == "2026-01-01T10:00:00Z"
    assert ["no time" in esker.reasons("hourly")[0], esker.reasons("hourly")[1][:5]] == [True, "late:"]

    esker.deploy("hourly", sql=HOURLY, idle_timeout="100ms")
    esker.reaches("hourly", written=3, backlog=0)
    at(esker, ("13:30", 1))
    esker.reaches("hourly", written=3, late=2)


def test_windows_wait_for_the_partition_that_is_behind_and_follow_new_partitions(esker):
    esker.do("PUT", topic("t"), {"partitions": 2})
    at(esker, ("10:00", 1), ("15:00", 2), name="t-partition-0")
    at(esker, ("10:30", 4), name="t-partition-1")
    esker.deploy("hourly", sql=HOURLY)
    esker.reaches("hourly", read=3, written=1)
    esker.do("PATCH", topic("t"), {"partitions": 3})
    at(esker, ("15:10", 8), ("16:00", 16), name="t-partition-2")
    esker.reaches("hourly", read=5, written=2, late=0)
    assert hours(esker) == [("10", 2, 5), ("15", 2, 10)]


def test_a_windows_row_that_fails_is_a_dead_letter(esker):
    at(esker, ("10:00", 0), ("10:00", 5), ("11:00", 1))
    esker.deploy(
        "f", sql="select x as _key, 10 / x as y from t group by x, date_trunc('hour', _event_time) having x < 9"
    )
    esker.reaches("f", read=3, written=1, dead_lettered=1)
    assert (esker.got("f"), esker.got("f-DLQ")[0]["x"]) == ([{"y": 2}], 0)


def test_what_cannot_run_on_a_stream_is_refused_with_the_reason(esker):
    esker.put("t", [{"x": 1}])
    queries = {
        "select * from t order by x": "no last record",
        "select * from t limit 1": "LIMIT",
        "select distinct x from t": "DISTINCT",
        "select count(*) from t": "never be complete",
        "select x, count(*) from t group by x": "date_bin",
        "select * from t join t u using (x)": "JOIN",
        "select * from t where x in (select x from t)": "subquery",
        "select sum(x) over () from t": "OVER",
        "select x from t union all select x from t": "UNION",
        "select unnest([x]) from t": "unnest",
        "select * from t where _publish_time > now()": "now()",
        "select y from t": "_value->>'y'",
        "select 1": "name one",
        "select [x] as _key from t": "_key cannot",
        "delete from t": "read-only",
        "select * from out": "never end",
        "select from t": "select *",
        "selec x": "syntax",
    }
    cases = [({"sql": query}, reason) for query, reason in queries.items()]
    cases += [({"sql": HOURLY, "parallelism": 2}, "must be 1"), ({"sql": HOURLY, "timeout": "1s"}, "means nothing")]
    cases += [({"sql": HOURLY, "output": None}, "give an output"), ({}, "give sql"), ({"sqll": ""}, "unknown field")]
    for settings, reason in cases:
        error = esker.refusal("PUT", f"{FUNCTIONS}/f", {"output": "out"} | settings)
        assert error and error["code"] == "invalid_request" and reason in error["message"], (settings, error)
    assert esker.do("GET", FUNCTIONS) == {"functions": []}
    assert esker.do("GET", f"{topic('t')}/subscriptions")["subscriptions"] == []


def test_only_the_records_whose_results_a_topic_refuses_become_dead_letters(esker):
    esker.do("PUT", topic("f"), {"validate": True})
    esker.do("PUT", f"{topic('f')}/schema", {"type": "json", "definition": {"required": ["ok"]}})
    values = [{"n": n} | ({} if n in (7, 150) else {"ok": 1}) for n in range(200)]
    esker.put("t", values)
    esker.deploy("f", sql="select * from t")
    esker.reaches("f", read=200, written=198)
    assert (esker.got("f"), esker.got("f-DLQ")) == ([it for it in values if "ok" in it], [{"n": 7}, {"n": 150}])


def test_a_trial_stores_nothing(esker):
    records = [{"event_time": "2026-01-01T10:00:00Z", "value": {"x": x}} for x in (1, 2.5)]
    tried = esker.do("POST", f"{FUNCTIONS}/f/try", {"function": {"sql": HOURLY, "output": "o"}, "records": records})
    assert [(it["topic"], it["records"][0]["value"]["total"]) for it in tried["outputs"]] == [("public/default/o", 3.5)]
    assert esker.do("GET", "/v1/topics/public/default")["topics"] == []
    esker.put("t", [{"x": x} for x in range(20)])
    printed = esker.run("function", "try", "f", "--sql", "select x from t where x > 7", "--output", "o")
    assert printed.count('"topic":"public/default/o"') == 2 and "10 records gave 2 results" in printed
