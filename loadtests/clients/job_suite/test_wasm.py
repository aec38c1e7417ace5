import base64
import itertools

from .rig import FUNCTIONS, MODULES, module, topic


def test_a_module_emits_routes_logs_and_counts(esker):
    esker.say("lines", ["to be or not to be", " ", "#hamlet"], headers={"from": "me"})
    flags = ["--wasm", MODULES / "split.wasm", "--input", "lines", "--output", "words"]
    assert '{"state":{"key":"be","counter":2}}' in esker.run("function", "try", "words", *flags)
    assert "which is running" in esker.run("function", "deploy", "words", *flags, "--from", "earliest")
    esker.reaches("words", read=3, written=7)
    assert (esker.got("words"), esker.got("tags")) == (["to", "be", "or", "not", "to", "be"], ["#hamlet"])
    assert esker.records(topic("words"))[-1]["headers"] == {"from": "me", "seen": "2"}
    assert esker.got("words-log") == [
        {"message": "a record has no words", "topic": "public/default/lines", "offset": 1}
    ]
    assert esker.state("words") == {"#hamlet": 1, "be": 2, "not": 1, "or": 1, "to": 2}
    assert esker.do("GET", f"{FUNCTIONS}/words/state/be") == {"key": "be", "counter": 2}
    assert esker.refusal("GET", f"{FUNCTIONS}/words/state/b")["code"] == "not_found"
    page = esker.do("GET", f"{FUNCTIONS}/words/state?limit=3")
    rest = esker.do("GET", f"{FUNCTIONS}/words/state?limit=3&after={page['next']}")
    assert ([it["key"] for it in rest["entries"]], rest["next"]) == (["or", "to"], None)


def test_a_record_that_fails_in_any_way_leaves_nothing_but_a_dead_letter(esker):
    faults = {
        "fail": "it was told to fail",
        "panic": "it was told to panic",
        "loop": "timeout of 500ms",
        "recurse": "stack",
        "eat": "memory of 4",
        "flood": "for one record",
        "hoard": "state is full",
        "route ../x": "is not a topic",
    }
    esker.deploy("wild", wasm_base64=module("misbehave"), inputs=["t"], memory="4MiB", timeout="500ms", max_attempts=2)
    esker.deploy("calm", sql="select * from t")
    esker.say("t", ["a", *faults, "b"])
    esker.reaches("calm", written=10)
    report = esker.reaches("wild", read=10, state="running", dead_lettered=8)
    assert all(why in reason for why, reason in zip(faults.values(), esker.reasons("wild"), strict=True)), (
        esker.reasons("wild")
    )
    assert report["last_dead_letter"] == esker.reasons("wild")[-1] and "gave up" in esker.run("function", "list")
    assert (esker.got("wild"), esker.state("wild")) == (["a", "b"], {"all": "ab", "records": 2})
    esker.say("t", ["forget"])
    esker.reaches("wild", read=11)
    assert esker.state("wild") == {"records": 3}


def test_a_module_that_cannot_work_is_refused(esker):
    head, one_type, one_function = b"\0asm\1\0\0\0", b"\1\4\1\x60\0\0", b"\3\2\1\0"
    modules = {
        b"#!/bin/sh": "not WebAssembly",
        (MODULES / "split.wasm").read_bytes()[:5000]: "not valid",
        head: "does not export",
        head + one_type + b"\2\x11\1\4wasi\x08fd_write\0\0": "no WASI",
        head + one_type + one_function + b"\x08\1\0" + b"\x0a\x09\1\7\0\3\x40\x0c\0\x0b\x0b": "timeout",
        head + b"\5\5\1\0\x80\x80\1": "memory of 32",
        head + bytes(4 << 20): "may have 4",
    }
    for bytes_, reason in modules.items():
        settings = {"wasm_base64": base64.b64encode(bytes_).decode(), "inputs": ["t"], "timeout": "50ms"}
        assert reason in esker.refusal("PUT", f"{FUNCTIONS}/f", settings)["message"]


def test_a_function_keeps_its_position_and_state_through_a_pause_and_updates(esker):
    settings = esker.deploy("f", wasm_base64=module("split"), inputs=["t"])["settings"]
    esker.say("t", ["a"])
    esker.reaches("f", read=1)
    esker.run("function", "pause", "f")
    esker.say("t", ["a"])
    esker.say("u", ["a"])
    esker.crash_and_restart()
    esker.do("PUT", f"{FUNCTIONS}/f", settings | {"inputs": ["t", "u"], "output": "second"})
    esker.reaches("f", state="paused", backlog=2, read=1)
    esker.run("function", "resume", "f")
    esker.reaches("f", read=3)
    esker.deploy("f", wasm_base64=module("misbehave"), inputs=["t"])
    esker.say("t", ["z"])
    esker.reaches("f", read=4)
    assert (esker.got("f"), esker.got("second")) == (["a", "z"], ["a", "a"])
    assert esker.state("f") == {"a": 3, "all": "z", "records": 1}
    assert "cannot change" in esker.refusal("PUT", f"{FUNCTIONS}/f", settings | {"parallelism": 2})["message"]

    esker.run("function", "pause", "f")
    esker.do("POST", f"{topic('t')}/subscriptions/{esker.job('f')['instances'][0]['subscription']}/seek", {"to": 2})
    esker.run("function", "resume", "f")
    esker.reaches("f", read=5)
    esker.run("function", "delete", "f")
    assert [esker.do("GET", f"{topic(name)}/subscriptions")["subscriptions"] for name in "tu"] == [[], []]
    esker.deploy("f", wasm_base64=module("split"), inputs=["t"])
    esker.reaches("f", read=3)
    assert esker.state("f") == {"a": 2, "z": 1}


def test_instances_share_the_keys_and_keep_each_in_order(esker):
    esker.do("PUT", topic("t"), {"partitions": 2})
    esker.deploy("f", wasm_base64=module("split"), inputs=["t"], parallelism=3)
    for turn in range(10):
        records = [{"key": f"k{key}", "value_text": f"k{key}", "headers": {"turn": str(turn)}} for key in range(30)]
        esker.do("POST", f"{topic('t')}/records", {"records": records})
    report = esker.reaches("f", read=300, backlog=0)
    assert all(instance["read"] > 0 for instance in report["instances"])
    for _, records in itertools.groupby(
        sorted(esker.records(topic("f")), key=lambda it: it["key"]), lambda it: it["key"]
    ):
        assert [it["headers"] for it in records] == [{"turn": str(n), "seen": str(n + 1)} for n in range(10)]


def test_an_instance_waits_for_its_workers_memory(start):
    esker = start("--job-memory", "100MiB")
    esker.deploy("first", sql="select * from t")
    esker.reaches("first", state="running")
    esker.deploy("second", sql="select * from t")
    assert "--job-memory" in esker.reaches("second", state="failing")["error"]
    esker.run("function", "pause", "first")
    esker.reaches("second", state="running")


def test_a_restore_brings_a_function_back_with_its_module_and_state(esker):
    esker.deploy("f", wasm_base64=module("split"), inputs=["t"])
    esker.say("t", ["a a"])
    esker.reaches("f", read=1)
    esker.run("cluster", "offload")
    esker.restore()
    esker.say("t", ["a"])
    esker.reaches("f", read=2)
    assert (esker.state("f"), esker.got("f")) == ({"a": 3}, ["a"] * 3)
