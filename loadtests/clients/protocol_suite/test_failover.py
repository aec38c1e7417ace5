"""A cluster of separate processes, with etcd and an S3 server, loses a broker."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition
from pika.exceptions import NackError
from security_suite.rig import local_cluster, until

from .rig import PATIENCE, admin, amqp, consumer, create_topic, drain, producer
from .test_amqp import collect, pump
from .test_mqtt import lasting


@pytest.fixture
def brokers():
    """The pid of each, and its port for each protocol."""
    flags = [f"--{protocol}-listen=127.0.0.1:0" for protocol in ("kafka", "mqtt", "amqp")]
    with local_cluster(*flags, "--segment-size", "1MiB") as nodes:
        yield [(pid, ports_of(pid)) for pid, _ in nodes]


def ports_of(pid):
    """It binds these three first, in this order."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    listening = {f"socket:[{row[9]}]": int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A"}
    links = []
    for file in sorted(Path(f"/proc/{pid}/fd").iterdir(), key=lambda file: int(file.name)):
        if len(links) < 3 and (link := os.readlink(file)) in listening:
            links.append(listening[link])
    return dict(zip(("kafka", "mqtt", "amqp"), links, strict=True))


def test_a_kafka_group_reads_the_whole_log_across_the_loss_of_its_coordinator(brokers):
    """With ESKER_FLIGHTS, the log is that file."""
    if path := os.environ.get("ESKER_FLIGHTS"):
        lines = [line for line in Path(path).read_text("utf-8-sig").splitlines() if line.strip()]
    else:
        lines = [json.dumps({"flight": n, "tailnum": f"N{n % 97}"}) for n in range(20_000)]
    servers = ",".join(f"127.0.0.1:{ports['kafka']}" for _, ports in brokers)
    create_topic(servers, "flights", 6)
    writer, seen = producer(servers, enable_idempotence=True, queue_buffering_max_messages=0), {}

    def write(part):
        for line in part:
            writer.produce("flights", line, json.loads(line)["tailnum"])

    def has_read(count):
        for message in (it for reader in readers for it in reader.consume(2000, 0.01)):
            assert not message.error(), message.error()
            seen[message.partition(), message.offset()] = message.value().decode()
        return len(seen) >= count

    with consumer(servers, heartbeat_interval_ms=500) as first, consumer(servers, heartbeat_interval_ms=500) as second:
        readers, client = [first, second], admin(servers)
        for reader in readers:
            reader.subscribe(["flights"])
        write(lines[: len(lines) // 2])
        until(lambda: has_read(len(lines) // 4) and all(reader.assignment() for reader in readers))
        coordinator = client.describe_consumer_groups(["g"])["g"].result(PATIENCE).coordinator.port
        write(lines[len(lines) // 2 :])
        os.kill(next(pid for pid, ports in brokers if ports["kafka"] == coordinator), signal.SIGKILL)
        until(lambda: has_read(len(lines)), 120)
        assert writer.flush(PATIENCE) == 0
    assert sorted(seen.values()) == sorted(lines)
    with consumer(servers) as reader:
        assert sum(
            it.offset for it in reader.committed([TopicPartition("flights", n) for n in range(6)], PATIENCE)
        ) == len(lines)


def test_mqtt_sessions_and_amqp_queues_go_on_at_another_broker(brokers, mqtt):
    (victim, near), (_, far) = brokers
    device = mqtt("device", manual_ack=True).open(near["mqtt"], **lasting()).listen("commands/7", 1)
    sender, worker, publisher = mqtt().open(far["mqtt"]), amqp(near["amqp"]), amqp(far["amqp"]).channel()
    publisher.confirm_delivery()
    publisher.basic_publish("amq.fanout", "", b"unbound")
    channel = worker.channel()
    channel.queue_declare("jobs", durable=True)
    channel.queue_bind("jobs", "amq.fanout")
    held = collect(channel, "jobs")
    sender.say("commands/7", b"0")
    publisher.basic_publish("amq.fanout", "", b"0")
    pump([worker], lambda: held)
    device.take(1)

    os.kill(victim, signal.SIGKILL)
    # A message that was on its way to the lost broker ends its connection, and is sent again.
    sender.publish("commands/7", b"1", 1)
    until(lambda: not (sender.answers.empty() and sender.ended.empty()))
    if sender.answers.empty():
        assert sender.ended.get() == "Server busy"
        mqtt().open(far["mqtt"]).say("commands/7", b"1")
    with contextlib.suppress(NackError):
        publisher.basic_publish("amq.fanout", "", b"maybe")
    publisher.basic_publish("amq.fanout", "", b"1")
    assert [(it.payload, it.dup) for it in mqtt("device").open(far["mqtt"], **lasting()).take(2)] == [
        (b"0", True),
        (b"1", False),
    ]
    jobs = []
    until(lambda: jobs.extend(drain(publisher, "jobs")) or set(jobs) >= {b"0", b"1"} and b"unbound" not in jobs)
