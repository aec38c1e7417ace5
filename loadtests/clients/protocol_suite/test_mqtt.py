"""MQTT 3.1.1 and 5, with paho-mqtt and Mosquitto's clients."""

import subprocess
import time

import paho.mqtt.client as paho
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions
from security_suite.rig import until
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect as websocket

from .raw import Raw, connect, packet, text
from .rig import PATIENCE, TOPICS, numbered

ACCEPTED, RESUMED = b"\x20\x02\0\0", b"\x20\x02\x01\0"


def properties(kind, **fields):
    made = Properties(kind)
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def lasting(seconds=600):
    return {"clean_start": False, "properties": properties(PacketTypes.CONNECT, SessionExpiryInterval=seconds)}


@pytest.fixture
def port(esker):
    return esker.ports["mqtt"]


@pytest.mark.parametrize("transport", ["tcp", "websockets"])
@pytest.mark.parametrize("version", [paho.MQTTv311, paho.MQTTv5])
def test_each_qos_arrives_in_order_at_the_lower_of_the_two(port, mqtt, version, transport):
    readers = [mqtt(version=version, transport=transport).open(port).listen("a/+", qos) for qos in range(3)]
    writer, large = mqtt(version=version, transport=transport).open(port), b"x" * 400_000
    for qos in range(3):
        for value in [*numbered(range(150)), large]:
            writer.publish(f"a/{qos}", value, qos)
    for most, reader in enumerate(readers):
        got = reader.take(3 * 151)
        for qos in range(3):
            own = [(it.qos, it.payload) for it in got if it.topic == f"a/{qos}"]
            assert own == [(min(qos, most), value) for value in [*numbered(range(150)), large]]


@pytest.mark.parametrize("version", ["mqttv311", "mqttv5"])
def test_mosquittos_clients_work(port, version):
    common = ["-h", "127.0.0.1", "-p", str(port), "-V", version, "-q", "2"]
    subprocess.run(["mosquitto_pub", *common, "-t", "home/door", "-m", "shut", "-r"], check=True, timeout=PATIENCE)
    listening = ["mosquitto_sub", *common, "-t", "home/#", "-v", "-C", "3", "-W", "30"]
    with subprocess.Popen(listening, stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout.readline() == "home/door shut\n"
        subprocess.run(["mosquitto_pub", *common, "-t", "home", "-l"], input=b"1\n2\n", check=True, timeout=PATIENCE)
        assert reader.stdout.read() == "home 1\nhome 2\n"


def test_wildcards_match_as_specified_and_names_become_topics_and_keys(esker, port, mqtt):
    names = ["a", "a/", "a/b", "a/b/c", "/b", "x y/b", "$own/b"]
    expected = {
        "#": names[:-1],
        "a/#": names[:4],
        "a/+": ["a/", "a/b"],
        "+/b": ["a/b", "/b", "x y/b"],
        "+": ["a"],
        "a/+/c": ["a/b/c"],
        "$own/#": ["$own/b"],
    }
    readers, writer = {wanted: mqtt().open(port).listen(wanted) for wanted in expected}, mqtt().open(port)
    for name in names:
        writer.say(name, b'{"v":1}')
    for wanted, reader in readers.items():
        assert sorted(name for name, _ in reader.heard(len(expected[wanted]))) == sorted(expected[wanted])
    assert readers["a/+"].is_quiet() and all(reader.inbox.empty() for reader in readers.values())
    assert esker.sql("select _key, v from a order by _offset") == [[None, 1], ["", 1], ["b", 1], ["b/c", 1]]
    readers["a/+"].ask("unsubscribe", "a/+")
    writer.say("a/b", b"")
    assert readers["a/#"].take(1) and readers["a/+"].is_quiet()


def test_retained_messages_are_replaced_cleared_erased_and_outlast_a_crash(esker, port, mqtt):
    esker.do("PUT", f"{TOPICS}/s", {"partitions": 2})
    writer = mqtt().open(port)
    for value in (b"old", b"new"):
        sent = [writer.publish(f"s/{number}", value, 1, retain=True) for number in range(300)]
        sent[-1].wait_for_publish(PATIENCE)
    writer.publish("s/0", b"", 1, retain=True)
    writer.publish("s/1", b"passing", 1).wait_for_publish(PATIENCE)
    esker.do("DELETE", f"{TOPICS}/s/keys/2")
    esker.do("POST", f"{TOPICS}/s/offload")
    esker.crash_and_restart()
    reader = mqtt().open(port).listen("s/+", 1)
    assert {(it.topic, it.payload, it.retain) for it in reader.take(298)} == {
        (f"s/{n}", b"new", True) for n in {*range(300)} - {0, 2}
    }
    reader.listen("s/1", options=SubscribeOptions(retainHandling=2))
    assert reader.is_quiet()
    assert reader.listen("s/1").heard(1) == [("s/1", b"new")]


def test_properties_and_options_of_version_5(esker, port, mqtt):
    fields = {
        "ContentType": "text/plain",
        "ResponseTopic": "r/1",
        "CorrelationData": b"\xff",
        "PayloadFormatIndicator": 1,
    }
    fields |= {"UserProperty": [("h", "1"), ("h", "2")]}
    reader = mqtt().open(port)
    for number, wanted in enumerate(["t/#", "t/+"], 1):
        identified = properties(PacketTypes.SUBSCRIBE, SubscriptionIdentifier=number)
        reader.listen(wanted, options=SubscribeOptions(1, noLocal=True, retainAsPublished=True), properties=identified)
    reader.say("t/own", b"")
    mqtt().open(port).say("t/k", b"v", retain=True, properties=properties(PacketTypes.PUBLISH, **fields))
    (got,) = reader.take(1)
    assert {name: getattr(got.properties, name) for name in fields} == fields
    assert (got.topic, got.retain, got.properties.SubscriptionIdentifier) == ("t/k", True, [1, 2]) and reader.is_quiet()
    assert [it["value"] for it in esker.records(f"{TOPICS}/t")[1]["header_list"]] == ["1", "2"]

    esker.do("PUT", f"{TOPICS}/t/schema", {"type": "string"})
    esker.do("PATCH", f"{TOPICS}/t", {"validate": True})
    assert reader.ask("publish", "t/k", b"\xff", 1) == "Payload format invalid"
    assert reader.ask("subscribe", "$share/g/#") == ["Topic filter invalid"]


def test_a_session_keeps_its_filters_and_messages_until_it_expires(esker, port, mqtt):
    for name, seconds in [("kept", 600), ("brief", 1)]:
        mqtt(name).open(port, **lasting(seconds)).listen("t/#", 2).leave()
    writer = mqtt().open(port)
    writer.say("t/1", b"stale", properties=properties(PacketTypes.PUBLISH, MessageExpiryInterval=1))
    for value in numbered(range(3)):
        writer.say("t/1", value, 2)
    time.sleep(1.2)
    esker.crash_and_restart()
    reader = mqtt("kept").open(port, **lasting())
    assert reader.is_resumed and [payload for _, payload in reader.heard(3)] == numbered(range(3))
    assert not mqtt("brief").open(port, **lasting()).is_resumed
    assert not mqtt("kept").open(port, clean_start=True).is_resumed
    assert reader.ended.get(timeout=PATIENCE) == "Session taken over"


def test_qos_2_happens_once_in_both_directions_across_crashes(esker, port):
    def again(name):
        client = Raw(port, connect(name))
        assert client.packet() == RESUMED
        return client

    reader = Raw(port, connect(b"r"), packet(0x82, b"\0\x01" + text(b"t") + b"\x02"))
    assert (reader.packet(), reader.packet()) == (ACCEPTED, b"\x90\x03\0\x01\x02")
    writer = Raw(port, connect(b"w"), packet(0x34, text(b"t") + b"\0\x071"))
    assert (writer.packet(), writer.packet()) == (ACCEPTED, b"\x50\x02\0\x07")
    first = reader.packet()
    esker.crash_and_restart()
    writer, reader, number = again(b"w"), again(b"r"), first[-3:-1]
    writer.send(packet(0x3C, text(b"t") + b"\0\x071"), packet(0x62, b"\0\x07"))
    assert (writer.packet(), writer.packet()) == (b"\x50\x02\0\x07", b"\x70\x02\0\x07")
    assert reader.packet() == b"\x3c" + first[1:]
    reader.send(packet(0x50, number))
    assert reader.packet() == packet(0x62, number)
    esker.crash_and_restart()
    reader = again(b"r")
    assert reader.packet() == packet(0x62, number)
    # The id is free again.
    again(b"w").send(packet(0x34, text(b"t") + b"\0\x072"))
    assert reader.packet().endswith(b"2") and esker.values(f"{TOPICS}/t") == [1, 2]


def test_a_will_follows_a_lost_or_silent_client_and_not_one_that_left_or_returned(port, mqtt):
    reader = mqtt().open(port).listen("gone/+")

    def with_will(name, **more):
        client = Raw(port, connect(name, 0b110, rest=text(b"gone/" + name) + text(b"bye"), **more))
        assert client.packet() == ACCEPTED
        return client

    with_will(b"polite").send(packet(0xE0))
    with_will(b"lost").close()
    assert reader.heard(1) == [("gone/lost", b"bye")]
    assert with_will(b"silent", keep_alive=1).rest() == b"" and reader.heard(1) == [("gone/silent", b"bye")]
    for name in ("back", "late"):
        client = mqtt(name)
        client.will_set(f"gone/{name}", b"bye", properties=properties(PacketTypes.WILLMESSAGE, WillDelayInterval=2))
        client.open(port, **lasting()).socket().shutdown(2)
        if name == "back":
            mqtt(name).open(port, **lasting())
    assert reader.heard(1) == [("gone/late", b"bye")] and reader.is_quiet()


def test_a_shared_subscription_gives_each_message_to_one_member_that_acknowledges_it(port, mqtt):
    shirker = mqtt(manual_ack=True).open(port).listen("$share/g/jobs/eu/+", 1)
    workers, writer = [mqtt().open(port).listen("$share/g/jobs/eu/+", 1) for _ in range(2)], mqtt().open(port)
    for value in numbered(range(60)):
        for name in ("jobs/eu/1", "jobs/eu/1/2", "jobs/us/1"):
            writer.say(name, value)
    assert shirker.take(1)
    shirker.leave()
    until(lambda: sum(worker.inbox.qsize() for worker in workers) >= 60)
    assert sorted(int(it.payload) for worker in workers for it in worker.inbox.queue) == list(range(60))


def test_a_page_of_another_site_gets_no_websocket(port):
    with pytest.raises(InvalidStatus, match="403"):
        websocket(f"ws://127.0.0.1:{port}/mqtt", origin="https://other.invalid", proxy=None)
