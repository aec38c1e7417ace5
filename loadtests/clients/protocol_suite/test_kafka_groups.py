"""Consumer groups and transactions."""

import contextlib
import subprocess
import sys

import kafka
import pytest
from confluent_kafka import ConsumerGroupState, KafkaException, TopicPartition
from security_suite.rig import until

from .rig import PATIENCE, TOPICS, admin, consumer, create_topic, numbered, poll, produce, producer

QUICK = {"heartbeat_interval_ms": 100, "fetch_wait_max_ms": 50}


def shares(*readers):
    for reader in readers:
        reader.poll(0.02)
    return sorted(len(reader.assignment()) for reader in readers)


def committed(reader, topic="t"):
    return reader.committed([TopicPartition(topic, 0)], PATIENCE)[0].offset


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_partitions_are_shared_out_as_members_come_and_go(esker, strategy):
    create_topic(esker.kafka, "t", 6)
    revoked, settings = [], QUICK | {"partition_assignment_strategy": strategy}
    with consumer(esker.kafka, **settings) as first:
        first.subscribe(["t"], on_revoke=lambda _, partitions: revoked.append(len(partitions)))
        until(lambda: shares(first) == [6])
        with consumer(esker.kafka, **settings) as second:
            second.subscribe(["t"])
            until(lambda: shares(first, second) == [3, 3])
            assert revoked == [6 if strategy == "range" else 3]
            client = admin(esker.kafka)
            group = client.describe_consumer_groups(["g"])["g"].result(PATIENCE)
            assert (group.state, group.partition_assignor) == (ConsumerGroupState.STABLE, strategy)
            assert [len(member.assignment.topic_partitions) for member in group.members] == [3, 3]
            assert [it.group_id for it in client.list_consumer_groups().result(PATIENCE).valid] == ["g"]
            with pytest.raises(KafkaException, match="NON_EMPTY_GROUP"):
                client.delete_consumer_groups(["g"])["g"].result(PATIENCE)
        until(lambda: shares(first) == [6])


def test_a_member_that_dies_loses_its_partitions_and_a_restart_of_the_server_moves_none(esker):
    create_topic(esker.kafka, "t", 2)
    program = "import confluent_kafka as k, sys; c = k.Consumer(eval(sys.argv[1])); c.subscribe(['t']); c.poll(600)"
    settings = {
        "bootstrap.servers": esker.kafka,
        "group.id": "g",
        "session.timeout.ms": 2000,
        "heartbeat.interval.ms": 100,
    }
    with (
        consumer(esker.kafka, **QUICK) as reader,
        subprocess.Popen([sys.executable, "-c", program, str(settings)]) as other,
    ):
        revoked = []
        reader.subscribe(["t"], on_revoke=lambda *_: revoked.append(1))
        try:
            until(lambda: shares(reader) == [1])
        finally:
            other.kill()
        until(lambda: shares(reader) == [2])
        revoked.clear()
        esker.crash_and_restart()
        produce(esker.kafka, "t", [b"1"])
        reader.commit(poll(reader, 1)[0], asynchronous=False)
        assert revoked == []


def test_a_committed_offset_is_a_subscriptions_place(esker):
    produce(esker.kafka, "t", numbered(range(10)))
    with consumer(esker.kafka, enable_auto_commit=False) as reader:
        assert committed(reader) < 0
        for offset in (7, 3):
            reader.commit(offsets=[TopicPartition("t", 0, offset, "note")], asynchronous=False)
            assert esker.do("GET", f"{TOPICS}/t/subscriptions/g")["backlog"] == 10 - offset
    esker.crash_and_restart()
    with consumer(esker.kafka, enable_auto_commit=False) as reader:
        assert [(it.offset, it.metadata) for it in reader.committed([TopicPartition("t", 0)], PATIENCE)] == [
            (3, "note")
        ]
        esker.run("subscription", "seek", "t", "g", "--to", "8")
        reader.subscribe(["t"])
        assert [it.value() for it in poll(reader, 2)] == [b"8", b"9"]
    client = admin(esker.kafka)
    until(lambda: client.delete_consumer_groups(["g"])["g"].exception(PATIENCE) is None)
    assert esker.do("GET", f"{TOPICS}/t/subscriptions")["subscriptions"] == []


def transactor(servers, **settings):
    client = producer(servers, transactional_id="job", **settings)
    client.init_transactions(PATIENCE)
    return client


def test_output_and_offsets_commit_or_abort_together(esker):
    produce(esker.kafka, "t", numbered(range(4)))
    create_topic(esker.kafka, "out", 2)
    job = transactor(esker.kafka)
    with consumer(esker.kafka, enable_auto_commit=False) as reader:
        reader.subscribe(["t"])
        got = poll(reader, 4)
        for end, offset, output in [(job.abort_transaction, -1001, []), (job.commit_transaction, 4, [0, 1, 2, 3])]:
            job.begin_transaction()
            for message in got:
                job.produce("out", message.value(), partition=message.offset() % 2)
            job.flush(PATIENCE)
            job.send_offsets_to_transaction(
                reader.position(reader.assignment()), reader.consumer_group_metadata(), PATIENCE
            )
            assert esker.values(f"{TOPICS}/out") == []
            # The next owner of the partition would have to wait.
            with pytest.raises(KafkaException), consumer(esker.kafka) as other:
                other.committed([TopicPartition("t", 0)], 0.5)
            if output:
                esker.crash_and_restart()
            end(PATIENCE)
            assert (committed(reader), sorted(esker.values(f"{TOPICS}/out"))) == (offset, output)
    with consumer(esker.kafka, "next", isolation_level="read_committed") as reader:
        reader.subscribe(["out"])
        assert sorted(it.value() for it in poll(reader, 4)) == numbered(range(4))


def test_a_successor_fences_a_producer_and_a_timeout_aborts(esker):
    def commit(job, value, meanwhile=lambda: None):
        job.begin_transaction()
        job.produce("t", value)
        job.flush(PATIENCE)
        meanwhile()
        job.commit_transaction(PATIENCE)

    with pytest.raises(KafkaException, match="fenced"):
        commit(transactor(esker.kafka), b"1", lambda: commit(transactor(esker.kafka), b"2"))
    slow = transactor(esker.kafka, transaction_timeout_ms=2000)
    with pytest.raises(KafkaException):
        commit(slow, b"3", lambda: slow.poll(2.5))
    assert esker.values(f"{TOPICS}/t") == [2]


def test_kafka_python_has_transactions_too(esker):
    with contextlib.closing(kafka.KafkaProducer(bootstrap_servers=esker.kafka, transactional_id="job")) as job:
        job.init_transactions()
        for value, end in [(b"1", job.abort_transaction), (b"2", job.commit_transaction)]:
            job.begin_transaction()
            job.send("t", value).get(PATIENCE)
            end()
    assert esker.values(f"{TOPICS}/t") == [2]
