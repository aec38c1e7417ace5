"""Producing, fetching and administration, with confluent-kafka, kafka-python and kcat."""

import subprocess
import time

import kafka
import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic
from security_suite.rig import until

from .rig import PATIENCE, TOPICS, admin, consumer, create_topic, numbered, poll, produce, producer

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def test_records_come_back_as_they_were_sent_under_every_compression(esker):
    headers = [("h", b"1"), ("null", None), ("h", b"")]
    sent = [{"key": b"k", "value": b"x" * 2000, "headers": headers, "timestamp": 1234}, {"key": b"", "value": None}]
    for number, codec in enumerate(CODECS):
        offsets = produce(esker.kafka, "t", sent, compression_type=codec, enable_idempotence=number % 2 == 0)
        assert offsets == [2 * number, 2 * number + 1]
    with consumer(esker.kafka) as reader:
        reader.subscribe(["t"])
        got = poll(reader, 10)
        assert [(it.key(), it.value(), it.headers()) for it in got] == [
            (b"k", b"x" * 2000, headers),
            (b"", None, None),
        ] * 5
        assert [it.offset() for it in got] == list(range(10)) and got[0].timestamp()[1] == 1234
    assert esker.records(f"{TOPICS}/t")[1]["tombstone"]


def test_kafka_python_produces_consumes_and_administers_at_its_defaults(esker):
    servers = {"bootstrap_servers": esker.kafka}
    client = kafka.KafkaAdminClient(**servers)
    client.create_topics({"t": {"num_partitions": 3}})
    for codec in (None, "gzip", "snappy", "lz4", "zstd"):
        writer = kafka.KafkaProducer(compression_type=codec, **servers)
        [sent.get(PATIENCE) for sent in [writer.send("t", value * 100, key=value) for value in numbered(range(20))]]
        writer.close()
    reader = kafka.KafkaConsumer("t", group_id="g", auto_offset_reset="earliest", consumer_timeout_ms=30_000, **servers)
    assert sorted(next(reader).key for _ in range(100)) == sorted(numbered(range(20)) * 5)
    assert "Stable" in str(client.describe_groups(["g"]))
    reader.close()
    again = kafka.KafkaConsumer(group_id="g", **servers)
    assert sum(again.committed(kafka.TopicPartition("t", n)) for n in range(3)) == 100
    again.close()
    assert client.list_topics() == ["t"] and "'g'" in str(client.list_groups())
    client.delete_topics(["t"])
    assert client.list_topics() == []
    client.close()


def test_kcat_produces_lists_and_consumes_alone_and_in_a_group(esker):
    def kcat(*arguments, given=None):
        return subprocess.check_output(
            ["kcat", "-b", esker.kafka, *arguments], input=given, text=True, timeout=PATIENCE
        )

    for codec in CODECS:
        kcat("-P", "-t", "t", "-K", ":", "-z", codec, given=f"k:{codec * 100}\n")
    assert 'topic "t" with 1 partitions' in kcat("-L")
    lines = "".join(f"{codec * 100}\n" for codec in CODECS)
    assert kcat("-C", "-t", "t", "-e") == kcat("-G", "g", "-e", "-o", "beginning", "t") == lines
    assert kcat("-C", "-t", "t", "-e", "-o", "-1", "-f", "%o %k") == "4 k"


def test_a_fetch_waits_for_records_and_moves_past_erased_ones(esker):
    produce(esker.kafka, "t", [{"key": key, "value": key} for key in (b"a", b"b", b"a", b"b")])
    esker.do("DELETE", f"{TOPICS}/t/keys/b")
    with consumer(esker.kafka, fetch_wait_max_ms=25_000) as reader:
        reader.assign([TopicPartition("t", 0, 0)])
        assert [it.offset() for it in poll(reader, 2)] == [0, 2]
        time.sleep(0.3)
        esker.append([1], f"{TOPICS}/t")
        assert reader.poll(15).offset() == 4
        esker.append([2], f"{TOPICS}/t")


def test_offsets_are_found_by_time_and_an_expired_one_is_reset(esker):
    produce(esker.kafka, "t", [{"value": b"x" * 100, "timestamp": millis} for millis in (1000, 3000, 2000, 5000)])
    with consumer(esker.kafka) as reader:
        found = [
            reader.offsets_for_times([TopicPartition("t", 0, at)], PATIENCE)[0].offset for at in (0, 1001, 4000, 6000)
        ]
        assert found == [0, 1, 3, -1]
        esker.do("PATCH", f"{TOPICS}/t", {"retention": {"size": 1}})
        until(lambda: reader.get_watermark_offsets(TopicPartition("t", 0), PATIENCE) == (3, 4))
        reader.assign([TopicPartition("t", 0, 0)])
        assert poll(reader, 1)[0].offset() == 3


def code_of(futures):
    with pytest.raises(KafkaException) as refusal:
        next(iter(futures.values())).result(PATIENCE)
    return refusal.value.args[0].code()


def test_topics_are_created_grown_described_and_deleted(esker):
    client, resource = admin(esker.kafka), ConfigResource("topic", "t")
    create_topic(esker.kafka, "t", 1, config={"retention.ms": "86400000"})
    client.create_partitions([NewPartitions("t", 3)])["t"].result(PATIENCE)
    assert {name: len(it.partitions) for name, it in client.list_topics(timeout=PATIENCE).topics.items()} == {"t": 3}
    assert client.describe_configs([resource])[resource].result(PATIENCE)["retention.ms"].value == "86400000"
    assert esker.do("GET", f"{TOPICS}/t")["config"]["partitions"] == 3
    for topic, code in [
        (NewTopic("t", 1), KafkaError.TOPIC_ALREADY_EXISTS),
        (NewTopic("a b", 1), KafkaError.TOPIC_EXCEPTION),
        (NewTopic("many", 1000), KafkaError.INVALID_PARTITIONS),
        (NewTopic("odd", 1, config={"no.such": "1"}), KafkaError.INVALID_CONFIG),
    ]:
        assert code_of(client.create_topics([topic])) == code
    assert code_of(client.create_partitions([NewPartitions("t", 2)])) == KafkaError.INVALID_PARTITIONS
    assert code_of(client.delete_records([TopicPartition("t", 0, 0)])) == KafkaError._UNSUPPORTED_FEATURE
    client.delete_topics(["t"])["t"].result(PATIENCE)
    assert code_of(client.delete_topics(["t"])) == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_a_refused_record_is_reported_and_a_full_name_reaches_another_namespace(esker):
    esker.do("PUT", f"{TOPICS}/t/schema", {"type": "string"})
    esker.do("PATCH", f"{TOPICS}/t", {"validate": True})
    assert produce(esker.kafka, "t", [b"\xff"]) == ["INVALID_RECORD"]
    assert produce(esker.kafka, "t", [b"x" * 6_000_000], message_max_bytes=10**7) == ["MSG_SIZE_TOO_LARGE"]
    assert produce(esker.kafka, "acme/shop/orders", [b"1"]) == [0] and esker.values() == [1]


def test_an_idempotent_producer_stores_each_record_once_across_crashes(esker):
    create_topic(esker.kafka, "t", 2)
    client = producer(esker.kafka, enable_idempotence=True, batch_num_messages=50, reconnect_backoff_max_ms=200)
    for number, value in enumerate(numbered(range(12_000))):
        client.produce("t", value, partition=number % 2)
        if number % 4000 == 1000:
            client.flush(PATIENCE)
        if number % 4000 == 3999:
            esker.crash_and_restart()
    assert client.flush(PATIENCE) == 0
    assert [esker.values(f"{TOPICS}/t-partition-{n}") for n in (0, 1)] == [list(range(n, 12_000, 2)) for n in (0, 1)]
