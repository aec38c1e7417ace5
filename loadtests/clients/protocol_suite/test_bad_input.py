"""Malformed and oversized input closes one connection, and no more."""

import contextlib
import itertools
import os
import random
import socket
import struct
import threading
import time
from pathlib import Path

import kafka
import pika
import pytest
from paho.mqtt.packettypes import PacketTypes
from security_suite.rig import free_port

from .raw import Raw, connect, packet, request, text
from .rig import PATIENCE, amqp, consumer, create_topic, get, poll, produce
from .test_mqtt import properties


def peak_memory(esker):
    lines = Path(f"/proc/{esker.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def test_a_frame_that_is_too_large_or_of_another_protocol_is_refused_at_once(esker):
    assert Raw(esker.ports["kafka"], b"\x7f\xff\xff\xff").rest() == b""
    assert Raw(esker.ports["kafka"], request(3, 1, b"\x7f\xff\xff\xff")).rest() == b""
    assert Raw(esker.ports["kafka"], request(21, 0)).rest() == b""
    assert Raw(esker.ports["kafka"], request(18, 99, b"\0")).response().startswith(b"\0\x23")
    assert Raw(esker.ports["mqtt"], b"\x10\xff\xff\xff\x7f").rest() == b""
    assert Raw(esker.ports["mqtt"], connect(b"c"), b"\x30\xff\xff\xff\x7f").rest() == b"\x20\x02\0\0"
    assert Raw(esker.ports["mqtt"], packet(0x10, text(b"MQTT") + b"\x09\x02\0\0\0\0")).rest() == b"\x20\x02\0\x01"
    assert Raw(esker.ports["amqp"], b"POST / HTTP/1.1\r\n").rest() == b"AMQP\0\0\x09\x01"
    assert b"over the limit" in Raw(esker.ports["amqp"], b"AMQP\0\0\x09\x01", b"\x01\0\0\x7f\xff\xff\xff").rest()
    nested = b""
    for _ in range(9000):
        nested = b"\x01kF" + struct.pack(">I", len(nested)) + nested
    start = b"\0\x0a\0\x0b" + struct.pack(">I", len(nested)) + nested
    frame = b"\x01\0\0" + struct.pack(">I", len(start)) + start + b"\xce"
    assert b"malformed" in Raw(esker.ports["amqp"], b"AMQP\0\0\x09\x01", frame).rest()


def test_a_decompression_bomb_is_refused_within_bounded_memory(esker):
    create_topic(esker.kafka, "t", 1)
    before, roomy = peak_memory(esker), {"message_max_bytes": 400_000_000, "compression_type": "zstd"}
    assert produce(esker.kafka, "t", [bytes(300_000_000)], **roomy) == ["MSG_SIZE_TOO_LARGE"]
    assert peak_memory(esker) - before < 150_000_000


def test_a_late_end_of_a_transaction_does_not_hit_the_next(esker):
    create_topic(esker.kafka, "t", 1)
    earlier = Raw(esker.ports["kafka"], request(22, 0, text(b"job") + struct.pack(">i", 60_000)))
    sender = text(b"job") + earlier.response()[6:]
    later = Raw(esker.ports["kafka"], request(25, 0, sender + text(b"g")))
    assert later.response() == bytes(6)
    earlier.send(request(26, 0, sender + b"\0"))
    assert earlier.rest() == b""
    later.send(request(26, 0, sender + b"\x01"))
    assert later.response() == bytes(6)


@contextlib.contextmanager
def recording(port):
    """Gives a port that leads to `port`, and what each client has sent through it."""
    streams = []

    def carry(source, target, copy):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                copy += data
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                streams.append(bytearray())
                for way in [(near, far, streams[-1]), (far, near, bytearray())]:
                    threading.Thread(target=carry, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield listener.getsockname()[1], streams


def use_kafka(port, _):
    produce(f"127.0.0.1:{port}", "t", [{"key": b"k", "value": b"v", "headers": {"h": "v"}}], enable_idempotence=True)
    with consumer(f"127.0.0.1:{port}", fetch_wait_max_ms=10) as reader:
        reader.subscribe(["t"])
        poll(reader, 1)
    client = kafka.KafkaAdminClient(bootstrap_servers=f"127.0.0.1:{port}")
    client.create_topics({"u": {"num_partitions": 1}})
    client.describe_groups(["g"])
    client.close()


def use_mqtt(port, mqtt):
    for version in (4, 5):
        client = mqtt("c", version)
        client.will_set("w/1", b"bye")
        client.open(port).listen("t/+", 2).listen("$share/g/t/#")
        client.say(
            "t/1",
            b"v",
            2,
            retain=True,
            properties=properties(PacketTypes.PUBLISH, UserProperty=("h", "v")) if version == 5 else None,
        )
        client.take(2)
        client.ask("unsubscribe", "t/+")
        client.leave()


def use_amqp(port, _):
    with amqp(port) as connection:
        channel = connection.channel()
        channel.exchange_declare("e", "topic")
        channel.queue_declare("q", arguments={"x-dead-letter-exchange": "amq.fanout"})
        channel.queue_bind("q", "e", "#.a")
        channel.basic_publish("e", "a", b"v", pika.BasicProperties(headers={"x-death": [{"count": 1}]}, timestamp=1))
        channel.basic_nack(get(channel, "q")[0].delivery_tag, requeue=False)
        channel.basic_cancel(channel.basic_consume("q", print))


@pytest.mark.parametrize(("protocol", "use"), [("kafka", use_kafka), ("mqtt", use_mqtt), ("amqp", use_amqp)])
def test_mutations_of_real_clients_conversations_harm_nothing(start, mqtt, protocol, use):
    """The fixture checks the server's log for a panic."""
    with recording(port := free_port()) as (recorder, streams):
        esker = start(f"--kafka-advertise=127.0.0.1:{recorder}", ports={protocol: port})
        use(recorder, mqtt)
    chance, end = random.Random(1), time.monotonic() + int(os.environ.get("ESKER_FUZZ_SECONDS", "0"))
    for _ in itertools.takewhile(lambda turn: turn < 400 or time.monotonic() < end, itertools.count()):
        stream = bytearray(chance.choice(streams))
        for _ in range(chance.randint(1, 3)):
            stream[chance.randrange(len(stream))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as client, contextlib.suppress(OSError):
            client.sendall(stream)
            client.shutdown(socket.SHUT_WR)
            # A request may be made to wait.
            client.settimeout(0.1)
            while client.recv(65536):
                pass
    assert esker.append([1])["count"] == 1 and peak_memory(esker) < 1_000_000_000
