"""A cluster of separate processes, with etcd and an S3 server, loses the broker that its clients are connected to."""

import asyncio
import contextlib
import os
import signal
import threading

import pulsar
import pytest
import requests
from pulsar import ConsumerType, MessageId
from security_suite.rig import local_cluster

from .rig import EARLIEST, PATIENCE_MS, assert_quiet, connect, data, numbered, place, take, until

COUNT = 3000


@pytest.fixture
def brokers():
    """The pid, the URL and the Pulsar port of each."""

    def port(url):
        answer = requests.get(f"{url}/lookup/v2/topic/persistent/public/default/t")
        return int(answer.json()["brokerUrl"].rsplit(":")[-1])

    with local_cluster("--pulsar-listen", "127.0.0.1:0", "--segment-size", "64KiB") as nodes:
        yield [(pid, url, port(url)) for pid, url in nodes]


@contextlib.contextmanager
def load_balancer(ports):
    """Passes each connection to the first port that takes it. Gives its own port."""

    async def pipe(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while bytes := await reader.read(1 << 16):
                writer.write(bytes)
                await writer.drain()

    async def serve(reader, writer):
        for port in ports:
            with contextlib.suppress(OSError):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                return await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield server.sockets[0].getsockname()[1]
    loop.call_soon_threadsafe(server.close)


@pytest.mark.parametrize("way", ["load balancer", "both addresses"])
def test_nothing_is_lost_or_stored_twice_when_a_broker_is_killed(brokers, way):
    (victim, _, first_port), (_, survivor, second_port) = brokers
    with load_balancer([first_port, second_port]) as port:
        hosts = f"127.0.0.1:{port}" if way == "load balancer" else f"127.0.0.1:{first_port},127.0.0.1:{second_port}"
        client = connect(f"pulsar://{hosts}")
        # Enough topics that each broker owns some.
        topics = [f"t{number}" for number in range(6)]
        kinds = [ConsumerType.Exclusive, ConsumerType.Failover, ConsumerType.Shared, ConsumerType.KeyShared] * 2
        settings = {"block_if_queue_full": True, "send_timeout_millis": 0, "batching_max_messages": 7}
        receipts, consumed, producers, readers = ({topic: [] for topic in topics} for _ in range(4))

        def consume(consumer, message):
            consumed[message.topic_name().rsplit("/")[-1]].append(message.data())
            consumer.acknowledge(message)

        for number, topic in enumerate(topics):
            client.subscribe(topic, "s", kinds[number], message_listener=consume, initial_position=EARLIEST)
            name, is_batching = "named" if number % 3 else None, number % 2 == 0
            producers[topic] = client.create_producer(topic, name, batching_enabled=is_batching, **settings)
            readers[topic] = client.create_reader(topic, MessageId.earliest, receiver_queue_size=20)
        for number, value in enumerate(numbered(range(COUNT))):
            if number == COUNT // 2:
                until(lambda: all(consumed.values()))
            if number == COUNT // 2 + 100:
                os.kill(victim, signal.SIGKILL)
            for topic in topics:
                answered = lambda result, id, into=receipts[topic]: into.append((result, place(id)))
                producers[topic].send_async(value, answered, partition_key=str(number % 20))

        def backlog(topic):
            return requests.get(f"{survivor}/v1/topics/public/default/{topic}/subscriptions/s").json()["backlog"]

        for topic in topics:
            until(lambda topic=topic: len(receipts[topic]) == COUNT and len(set(consumed[topic])) == COUNT, 120)
            assert {result for result, _ in receipts[topic]} == {pulsar.Result.Ok}
            messages = take(readers[topic], COUNT)
            assert data(messages) == numbered(range(COUNT))
            assert_quiet(readers[topic])
            # The receipt for one that was stored before the kill, and sent again, has no id.
            pairs = zip(receipts[topic], messages, strict=True)
            assert all(id[0] == -1 or id == place(message.message_id()) for (_, id), message in pairs)
            until(lambda topic=topic: backlog(topic) == 0, PATIENCE_MS / 1000)
        client.close()


def test_a_reader_keeps_its_seek_by_time_on_another_broker(brokers):
    client = connect("pulsar://" + ",".join(f"127.0.0.1:{port}" for *_, port in brokers))
    producer = client.create_producer("t")
    for value in numbered(range(5)):
        producer.send(value)
    reader = client.create_reader("t", MessageId.earliest)
    messages = take(reader, 5)
    for _ in range(4):
        reader.seek(messages[3].publish_timestamp())
        later = [it for it in messages if it.publish_timestamp() >= messages[3].publish_timestamp()]
        assert data(take(reader, len(later))) == data(later)
    client.close()
