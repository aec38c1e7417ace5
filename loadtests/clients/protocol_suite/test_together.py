"""What one protocol writes, every other reads; and what each has stored stays readable."""

import os
import shutil
from pathlib import Path

import pika
import pulsar
import pytest
from confluent_kafka import TopicPartition
from pulsar_suite.rig import connect

from .rig import PATIENCE, TOPICS, Esker, amqp, consumer, get, poll, produce, producer
from .test_mqtt import PacketTypes, lasting, properties

WRITERS = ["http", "pulsar", "kafka", "mqtt", "amqp"]
FIXTURE = Path(__file__).parent / "fixtures/v1"


def value_of(writer):
    return b'{"by":"%s"}' % writer.encode()


@pytest.mark.parametrize("tier", ["hot", "cold"])
def test_each_protocol_reads_the_key_value_and_header_that_each_has_written(esker, mqtt, tier):
    mqtt("reader").open(esker.ports["mqtt"], **lasting()).listen("t/+", 1).leave()
    esker.do(
        "POST",
        f"{TOPICS}/t/records",
        {"records": [{"key": "http", "value_text": value_of("http").decode(), "headers": {"h": "v"}}]},
    )
    client = connect(f"pulsar://127.0.0.1:{esker.ports['pulsar']}")
    client.create_producer("t").send(value_of("pulsar"), {"h": "v"}, "pulsar")
    produce(esker.kafka, "t", [{"key": "kafka", "value": value_of("kafka"), "headers": {"h": "v"}}])
    with_header = properties(PacketTypes.PUBLISH, UserProperty=("h", "v"))
    mqtt().open(esker.ports["mqtt"]).say("t/mqtt", value_of("mqtt"), properties=with_header)
    channel = amqp(esker.ports["amqp"]).channel()
    channel.confirm_delivery()
    channel.queue_declare("t", durable=True)
    channel.queue_bind("t", "amq.fanout")
    channel.basic_publish("amq.fanout", "amqp", value_of("amqp"), pika.BasicProperties(headers={"h": "v"}))
    if tier == "cold":
        assert esker.do("POST", f"{TOPICS}/t/offload")["hot_bytes"] == 0
        esker.crash_and_restart()
        channel = amqp(esker.ports["amqp"]).channel()

    seen = {
        "http": [(it["key"], value_of(it["value"]["by"]), it["headers"]["h"]) for it in esker.records(f"{TOPICS}/t")]
    }
    seen["sql"] = [
        (key, value_of(by), h)
        for key, by, h in esker.sql("select _key, \"by\", _headers[1]['value'] from t order by _offset")
    ]
    reader = client.create_reader("t", pulsar.MessageId.earliest)
    seen["pulsar"] = [
        (it.partition_key(), it.data(), it.properties()["h"]) for it in (reader.read_next(30_000) for _ in WRITERS)
    ]
    client.close()
    with consumer(esker.kafka) as reader:
        reader.subscribe(["t"])
        seen["kafka"] = [(it.key().decode(), it.value(), dict(it.headers())["h"].decode()) for it in poll(reader, 5)]
    got = mqtt("reader").open(esker.ports["mqtt"], **lasting()).take(5)
    seen["mqtt"] = [(it.topic.removeprefix("t/"), it.payload, dict(it.properties.UserProperty)["h"]) for it in got]
    seen["amqp"] = [
        (method.routing_key, body, it.headers["h"]) for method, it, body in (get(channel, "t") for _ in WRITERS)
    ]
    assert seen == {reader: [(writer, value_of(writer), "v") for writer in WRITERS] for reader in seen}


def write_fixture(directory, mqtt):
    esker = Esker(directory)
    esker.start()
    job = producer(esker.kafka, transactional_id="job")
    job.init_transactions(PATIENCE)
    produce(esker.kafka, "k", [b"0", {"value": b"1", "headers": [("null", None)]}])
    with consumer(esker.kafka, enable_auto_commit=False) as reader:
        reader.subscribe(["k"])
        poll(reader, 2)
        reader.commit(offsets=[TopicPartition("k", 0, 1, "note")], asynchronous=False)
        holder = mqtt("kept", manual_ack=True).open(esker.ports["mqtt"], **lasting(0xFFFFFFFF)).listen("x y/#", 1)
        typed = properties(PacketTypes.PUBLISH, ContentType="a/b")
        mqtt().open(esker.ports["mqtt"]).say("x y/1", b"m", retain=True, properties=typed)
        holder.take(1)
        channel = amqp(esker.ports["amqp"]).channel()
        channel.confirm_delivery()
        channel.exchange_declare("e", "topic")
        channel.queue_declare("q", durable=True, arguments={"x-dead-letter-exchange": "e"})
        channel.queue_bind("q", "e", "a.#")
        channel.basic_publish("e", "a.b", b"a", pika.BasicProperties(app_id="app", headers={"n": 1, "t": "x"}))
        esker.run("cluster", "offload")
        shutil.copytree(directory / "default-bucket", FIXTURE)
    esker.kill()


def test_what_the_adapters_have_stored_in_version_1_still_opens(tmp_path, tmp_path_factory, mqtt):
    """With ESKER_WRITE_FIXTURE, and no fixture, it writes one first."""
    if os.environ.get("ESKER_WRITE_FIXTURE"):
        write_fixture(tmp_path_factory.mktemp("fixture"), mqtt)
    esker = Esker(tmp_path)
    shutil.copytree(FIXTURE, tmp_path / "default-bucket", dirs_exist_ok=True)
    esker.restore()
    try:
        producer(esker.kafka, transactional_id="job").init_transactions(PATIENCE)
        with consumer(esker.kafka, enable_auto_commit=False) as reader:
            (place,) = reader.committed([TopicPartition("k", 0)], PATIENCE)
            reader.assign([place])
            assert (place.metadata, poll(reader, 1)[0].headers()) == ("note", [("null", None)])
        (repeated,) = mqtt("kept").open(esker.ports["mqtt"], **lasting()).take(1)
        (retained,) = mqtt().open(esker.ports["mqtt"]).listen("x y/+").take(1)
        assert (repeated.dup, retained.retain, retained.topic, retained.properties.ContentType) == (
            True,
            True,
            "x y/1",
            "a/b",
        )
        channel = amqp(esker.ports["amqp"]).channel()
        method, stored, _ = get(channel, "q")
        assert (method.exchange, method.routing_key, stored.app_id, stored.headers) == (
            "e",
            "a.b",
            "app",
            {"n": 1, "t": "x"},
        )
        channel.basic_reject(method.delivery_tag, requeue=False)
        assert get(channel, "q")[1].headers["x-first-death-queue"] == "q"
    finally:
        esker.kill()
