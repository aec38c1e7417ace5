import base64
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import chain

import pulsar
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pulsar import CompressionType, ConsumerType, MessageId, ProducerAccessMode

from .rig import BATCHES, EARLIEST, assert_quiet, data, gather, numbered, place, send_all, take, until

MIB = 1 << 20


@pytest.mark.parametrize("batches", [{}, BATCHES], ids=["single", "batched"])
@pytest.mark.parametrize("codec", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_messages_come_back_whole_with_the_ids_of_their_receipts(esker, client, topic, settle, codec, batches):
    def details(n):
        return {
            "partition_key": f"ké{n}",
            "ordering_key": f"o{n}",
            "properties": {"n": str(n)},
            "event_timestamp": n + 1,
        }

    values = [b"", *(b'{"n":%d,"pad":"%s"}' % (n, b"x" * 50) for n in range(1, 25))]
    producer = client.create_producer(topic, "p", compression_type=getattr(CompressionType, codec), **batches)
    started = int(time.time() * 1000)
    ids = send_all(producer, values, details)
    assert ids == [(n - n % 10, n % 10) if batches else (n, -1) for n in range(25)]
    settle(topic)
    for source in (
        client.subscribe(topic, "s", initial_position=EARLIEST),
        client.create_reader(topic, MessageId.earliest),
    ):
        messages = take(source, 25)
        assert (data(messages), [place(it.message_id()) for it in messages]) == (values, ids)
        for n, it in enumerate(messages):
            assert [it.partition_key(), it.ordering_key(), it.properties(), it.event_timestamp()] == [
                *details(n).values()
            ]
            assert it.producer_name() == "p" and started <= it.publish_timestamp() <= time.time() * 1000
    record = esker.records(topic)[13]
    assert (record["offset"], record["key"], record["value"]["n"], record["headers"]) == (13, "ké13", 13, {"n": "13"})
    assert esker.sql(f"select count(*), sum(n), max(_sequence), min(_producer) from {topic}") == [[25, 300, 24, "p"]]


def test_records_written_over_http_reach_a_pulsar_consumer(esker, client, topic, settle):
    records = [
        {"key": "k", "value": {"a": 1}, "headers": {"h": "v"}, "event_time": "2026-01-01T00:00:00Z"},
        {"key_base64": "/w==", "value_base64": "AP8="},
    ]
    esker.native("POST", topic, "/records", json={"records": records})
    client.create_producer(topic).send(None, partition_key="k", event_timestamp=2**62)
    settle(topic)
    first, binary, tombstone = take(client.subscribe(topic, "s", initial_position=EARLIEST), 3)
    assert (first.data(), first.partition_key(), first.properties()) == (b'{"a": 1}', "k", {"h": "v"})
    assert (first.event_timestamp(), place(first.message_id())) == (1_767_225_600_000, (0, -1))
    assert (binary.data(), base64.b64decode(binary.partition_key())) == (b"\x00\xff", b"\xff")
    assert tombstone.has_null_value() and tombstone.event_timestamp() == 2**62
    assert esker.sql(f"select _offset from {topic} where _value is null") == [[2]]


def test_batches_by_key_keep_each_key_at_one_consumer_in_order(client, topic, settle):
    producer = client.create_producer(topic, "p", batching_type=pulsar.BatchingType.KeyBased, **BATCHES)
    send_all(producer, numbered(range(400)), lambda n: {"partition_key": f"k{n % 4 + n // 20 * 4}"})
    settle(topic)
    consumers = [client.subscribe(topic, "s", ConsumerType.KeyShared, initial_position=EARLIEST) for _ in range(2)]
    by_key = {}
    for messages in gather(consumers, 400):
        for message in messages:
            by_key.setdefault(message.partition_key(), []).append(int(message.data()))
    assert sorted(chain(*by_key.values())) == list(range(400))
    assert all(numbers == sorted(numbers) for numbers in by_key.values())


def test_the_chunks_of_a_message_go_to_one_consumer_and_survive_compaction_together(esker, client, topic, settle):
    old, new = (random.Random(seed).randbytes(11 * MIB) for seed in (1, 2))
    producer = client.create_producer(topic, chunking_enabled=True, compression_type=CompressionType.LZ4)
    for value in old, new:
        producer.send(value, partition_key="k")
    settle(topic)
    assert esker.native("GET", topic)["end_offset"] == 6
    settings = {"initial_position": EARLIEST, "receiver_queue_size": 1}
    consumers = [client.subscribe(topic, "s", ConsumerType.Shared, **settings) for _ in range(2)]
    assert sorted(data(chain(*gather(consumers, 2)))) == sorted([old, new])
    until(lambda: esker.backlog(topic) == 0)
    reader = client.create_reader(topic, MessageId.earliest, is_read_compacted=True)
    assert data(take(reader, 1)) == [new] and not reader.has_message_available()


def test_what_fits_a_frame_only_compressed_comes_back_and_a_bomb_fails_alone(client, topic, settle):
    large = {**BATCHES, "batching_max_allowed_size_in_bytes": 15 * MIB, "compression_type": CompressionType.ZSTD}
    ids = send_all(client.create_producer(topic, **large), [b"a" * MIB] * 8)
    producer = client.create_producer(topic, compression_type=CompressionType.ZSTD)
    producer.send(b"b" * 7 * MIB)
    with pytest.raises(pulsar.ChecksumError):
        producer.send(b"c" * 17 * MIB)
    producer.send(b"after")
    settle(topic)
    messages = take(client.subscribe(topic, "s", initial_position=EARLIEST), 10)
    assert data(messages) == [b"a" * MIB] * 8 + [b"b" * 7 * MIB, b"after"]
    assert [place(it.message_id()) for it in messages[:8]] == ids == [(0, n) for n in range(8)]


@pytest.mark.parametrize("batches", [{}, BATCHES], ids=["single", "batched"])
def test_encrypted_payloads_pass_through(esker, client, topic, settle, tmp_path, batches):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    (tmp_path / "private").write_bytes(private)
    (tmp_path / "public").write_bytes(
        key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    keys = {"crypto_key_reader": pulsar.CryptoKeyReader(str(tmp_path / "public"), str(tmp_path / "private"))}
    values = [b"secret %d" % n for n in range(12)]
    producer = client.create_producer(
        topic, encryption_key="k", compression_type=CompressionType.LZ4, **keys, **batches
    )
    ids = send_all(producer, values, lambda n: {"partition_key": "k"})
    settle(topic)
    assert esker.sql(f"select count(*), count(*) filter (where _value like '%secret%') from {topic}") == [[12, 0]]

    settings = {"initial_position": EARLIEST, "batch_index_ack_enabled": True, **keys}
    consumer = client.subscribe(topic, "s", **settings)
    messages = take(consumer, 12)
    assert (data(messages), [place(it.message_id()) for it in messages]) == (values, ids)
    consumer.acknowledge(messages[0])
    consumer.close()
    consumer = client.subscribe(topic, "s", **settings)
    # A sealed batch is acknowledged whole or not at all.
    messages = take(consumer, 12 if batches else 11)
    assert data(messages) == values[-len(messages) :]
    consumer.acknowledge_cumulative(messages[-1])
    until(lambda: esker.backlog(topic) == 0)


def test_a_named_producer_goes_on_from_its_last_sequence_id_and_repeats_are_dropped(esker, client, topic, settle):
    producer = client.create_producer(topic, "p", **BATCHES)
    assert producer.last_sequence_id() == -1
    send_all(producer, numbered(range(10)))
    producer.close()
    settle(topic)
    producer = client.create_producer(topic, "p")
    assert producer.last_sequence_id() == 9
    ids = [producer.send(b"%d" % n, sequence_id=n).entry_id() for n in (9, 20, 20, 15, 21)]
    assert ids == [-1, 10, -1, -1, 11]
    assert [record["value"] for record in esker.records(topic)] == [*range(10), 20, 21]


def test_no_message_is_taken_for_a_repeat_without_cause(esker, client, topic):
    unnamed = client.create_producer(topic)
    assert [unnamed.send(b"x", sequence_id=n).entry_id() for n in (7, 7, 3)] == [0, 1, 2]
    # The delayed message overtakes the batch before it.
    named, later = client.create_producer(topic, "p", **BATCHES), {"deliver_after": timedelta(seconds=1)}
    assert send_all(named, numbered(range(3)), lambda n: later if n == 2 else {}) == [(4, 0), (4, 1), (3, -1)]

    esker.admin("PUT", f"namespaces/public/{topic}")
    esker.admin("POST", f"namespaces/public/{topic}/deduplication", False)
    named = client.create_producer(f"public/{topic}/t", "p")
    assert [named.send(b"x", sequence_id=n).entry_id() for n in (7, 7, 3)] == [0, 1, 2]


def test_access_modes(client, topic):
    def producer(name, mode=ProducerAccessMode.Shared):
        return client.create_producer(topic, name, access_mode=mode)

    shared = producer("shared")
    with pytest.raises(pulsar.ProducerBusy):
        producer("shared")
    with pytest.raises(pulsar.ProducerFenced):
        producer("sole", ProducerAccessMode.Exclusive)
    shared.close()
    sole = producer("sole", ProducerAccessMode.Exclusive)
    with pytest.raises(pulsar.ProducerBusy):
        producer("shared")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(producer, "next", ProducerAccessMode.WaitForExclusive)
        with pytest.raises(TimeoutError):
            waiting.result(1)
        sole.send(b"sole")
        sole.close()
        successor = waiting.result(30)
    successor.send(b"next")
    producer("fencer", ProducerAccessMode.ExclusiveWithFencing).send(b"fencer")
    with pytest.raises((pulsar.ProducerFenced, pulsar.AlreadyClosed)):
        successor.send(b"late")
    reader = client.create_reader(topic, MessageId.earliest)
    assert data(take(reader, 3)) == [b"sole", b"next", b"fencer"] and not reader.has_message_available()


def test_a_delayed_message_waits_on_shared_subscriptions_only(client, topic, settle):
    producer, due = client.create_producer(topic), int(time.time() * 1000) + 2000
    producer.send(b"later", deliver_at=due)
    producer.send(b"now")
    settle(topic)
    assert data(take(client.subscribe(topic, "sole", initial_position=EARLIEST), 2)) == [b"later", b"now"]
    consumer = client.subscribe(topic, "s", ConsumerType.Shared, initial_position=EARLIEST)
    assert sorted(data(take(consumer, 2))) == [b"later", b"now"] and time.time() * 1000 >= due
    assert_quiet(consumer)


def test_a_backlog_quota_holds_a_producer_until_its_own_connection_acks(esker, client, topic):
    esker.native("PUT", topic, json={"backlog_quota": {"records": 1}})
    consumer, producer = client.subscribe(topic, "s"), client.create_producer(topic)
    producer.send(b"0")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(producer.send, b"1")
        with pytest.raises(TimeoutError):
            held.result(1)
        consumer.acknowledge(take(consumer, 1)[0])
        assert held.result(30).entry_id() == 1
