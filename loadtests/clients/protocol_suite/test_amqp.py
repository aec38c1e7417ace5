"""Programs for pika. Each runs against Esker and against a real RabbitMQ."""

import os
import subprocess
import time
import uuid

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker, UnroutableError
from security_suite.rig import free_port, running, until

from .rig import PATIENCE, TOPICS, Esker, amqp, drain, get, numbered


def serves(port):
    try:
        amqp(port).close()
    except pika.exceptions.AMQPError:
        return False
    return True


@pytest.fixture(scope="module", params=["esker", "rabbitmq"])
def port(request, tmp_path_factory):
    home = tmp_path_factory.mktemp(request.param)
    if request.param == "esker":
        server = Esker(home)
        server.start()
        yield server.ports["amqp"]
        server.kill()
        assert "panicked" not in server.log.read_text()
        return
    port, names = free_port(), str(free_port())
    (home / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n"
    )
    own = {"NODENAME": "test@localhost", "DIST_PORT": free_port(), "CONFIG_FILE": home / "rabbitmq.conf"}
    own |= {"ENABLED_PLUGINS_FILE": home / "plugins", "MNESIA_BASE": home, "LOG_BASE": home}
    variables = {f"RABBITMQ_{name}": str(value) for name, value in own.items()}
    # With the first, the script becomes the server, so that killing it leaves nothing behind.
    variables |= {"RUNNING_UNDER_SYSTEMD": "true", "ERL_EPMD_PORT": names, "ERL_EPMD_ADDRESS": "127.0.0.1"}
    variables |= {"HOME": str(home), "LANG": "C.UTF-8", "PATH": os.environ["PATH"]}
    with (
        running("epmd", "-address", "127.0.0.1", "-port", names),
        running("rabbitmq-server", env=variables, stdout=subprocess.DEVNULL),
    ):
        until(lambda: serves(port), 120)
        yield port


@pytest.fixture
def connection(port):
    connection = amqp(port)
    yield connection
    if connection.is_open:
        connection.close()


@pytest.fixture
def channel(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


@pytest.fixture
def name():
    return uuid.uuid4().hex


def private_queue(channel, exchange=None, *keys):
    name = channel.queue_declare("", exclusive=True).method.queue
    for key in keys:
        channel.queue_bind(name, exchange, key)
    return name


def collect(channel, name, **more):
    got = []
    channel.basic_consume(name, lambda _, *message: got.append(message), **more)
    return got


def pump(connections, condition):
    until(lambda: [it.process_data_events(0.01) for it in connections] and condition(), PATIENCE)


def refused(code):
    return pytest.raises(ChannelClosedByBroker, check=lambda error: error.reply_code == code)


def test_a_work_queue_shares_by_prefetch_and_takes_back_what_a_lost_worker_held(port, connection, channel, name):
    channel.queue_declare(name, durable=True)
    other = amqp(port)
    workers = [connection.channel(), other.channel()]
    for worker in workers:
        worker.basic_qos(prefetch_count=1)
    diligent, stuck = (collect(worker, name) for worker in workers)
    for value in numbered(range(10)):
        channel.basic_publish("", name, value, pika.BasicProperties(delivery_mode=2))
    for count in range(1, 11):
        if count == 10:
            assert len(stuck) == 1
            other.close()
        pump([it for it in (connection, other) if it.is_open], lambda count=count: len(diligent) == count and stuck)
        workers[0].basic_ack(diligent[-1][0].delivery_tag)
    assert sorted(body for *_, body in diligent) == numbered(range(10))
    assert [method.redelivered for method, *_ in diligent] == [False] * 9 + [True]


def test_publish_and_subscribe(connection, channel, name):
    channel.exchange_declare(name, "fanout")
    channel.basic_publish(name, "", b"unheard")
    inboxes = [collect(channel, private_queue(channel, name, ""), auto_ack=True) for _ in range(2)]
    bodies = [b"", b"x" * 1_000_000, b"last"]
    for body in bodies:
        channel.basic_publish(name, "any", body)
    pump([connection], lambda: all(len(inbox) == 3 for inbox in inboxes))
    for inbox in inboxes:
        assert [(method.exchange, method.routing_key, body) for method, _, body in inbox] == [
            (name, "any", it) for it in bodies
        ]


def test_routing_and_unbinding(channel, name):
    channel.exchange_declare(name, "direct", auto_delete=True)
    errors, both = private_queue(channel, name, "error"), private_queue(channel, name, "error", "info")
    for key in ("error", "info", "debug"):
        channel.basic_publish(name, key, key)
    channel.queue_unbind(both, name, "error")
    channel.basic_publish(name, "error", b"later")
    assert (drain(channel, errors), drain(channel, both)) == ([b"error", b"later"], [b"error", b"info"])
    for queue in (errors, both):
        channel.queue_delete(queue)
    with refused(404):
        channel.exchange_declare(name, passive=True)


def test_topics(channel):
    keys = ["", "a", "a.b", "a.b.c", "b.c", "a.x.b.y.b", "a..c"]
    expected = {"#": keys, "*": ["a"], "a.*": ["a.b"], "#.c": ["a.b.c", "b.c", "a..c"], "a.#.b": ["a.b", "a.x.b.y.b"]}
    expected |= {"a.*.c": ["a.b.c", "a..c"], "#.b.#.#": ["a.b", "a.b.c", "b.c", "a.x.b.y.b"], "": [""]}
    queues = {pattern: private_queue(channel, "amq.topic", pattern) for pattern in expected}
    twice = private_queue(channel, "amq.topic", "a.#", "#.b")
    for key in keys:
        channel.basic_publish("amq.topic", key, key)
    assert {pattern: [it.decode() for it in drain(channel, queue)] for pattern, queue in queues.items()} == expected
    assert drain(channel, twice).count(b"a.b") == 1


def test_rpc_keeps_every_property(port, connection, channel, name):
    def answer(server, method, asked, body):
        server.basic_publish("", asked.reply_to, body * 2, asked)
        server.basic_ack(method.delivery_tag)

    with amqp(port) as other:
        server = other.channel()
        server.queue_declare(name, durable=True)
        server.basic_consume(name, answer)
        headers = {"text": "é", "number": 7, "flag": True, "table": {"list": [1, "two", None]}}
        sent = pika.BasicProperties(
            "a/b", "c", headers, 1, 3, "id", private_queue(channel), "60000", "m", 1234, "t", "guest", "app"
        )
        replies = collect(channel, sent.reply_to, auto_ack=True)
        channel.basic_publish("", name, b"ab", sent)
        pump([connection, other], lambda: replies)
    assert (vars(replies[0][1]), replies[0][2]) == (vars(sent), b"abab")


def test_get_ack_nack_purge_and_mandatory(channel, name):
    with pytest.raises(UnroutableError):
        channel.basic_publish("", name, b"", mandatory=True)
    channel.queue_declare(name, durable=True)
    for value in numbered(range(5)):
        channel.basic_publish("", name, value, mandatory=True)
    methods = [get(channel, name)[0] for _ in range(3)]
    assert [method.message_count for method in methods] == [4, 3, 2]
    channel.basic_ack(methods[1].delivery_tag, multiple=True)
    channel.basic_nack(methods[2].delivery_tag)
    method, _, body = get(channel, name)
    assert (method.redelivered, body) == (True, b"2")
    channel.basic_reject(method.delivery_tag, requeue=False)
    assert channel.queue_declare(name, passive=True).method.message_count == 2
    assert channel.queue_purge(name).method.message_count == 2 and drain(channel, name) == []
    channel.basic_publish("", name, b"left")
    assert channel.queue_delete(name).method.message_count == 1
    assert channel.queue_declare(name, durable=True).method.message_count == 0
    channel.basic_ack(method.delivery_tag)
    with refused(406):
        drain(channel, name)


def test_rejected_and_expired_messages_are_dead_lettered(channel, name):
    channel.exchange_declare(name, "direct")
    letters = private_queue(channel, name, "dead")
    channel.queue_declare(
        name, durable=True, arguments={"x-dead-letter-exchange": name, "x-dead-letter-routing-key": "dead"}
    )
    channel.basic_publish("", name, b"stale", pika.BasicProperties(expiration="1"))
    time.sleep(0.1)
    channel.basic_publish("", name, b"bad", pika.BasicProperties(headers={"own": "1"}))
    channel.basic_nack(get(channel, name)[0].delivery_tag, requeue=False)
    for body, reason in [(b"stale", "expired"), (b"bad", "rejected")]:
        method, properties, got = get(channel, letters)
        (death,) = properties.headers["x-death"]
        assert (got, method.routing_key, properties.expiration) == (body, "dead", None)
        assert (death["reason"], death["queue"], death["count"], death["routing-keys"]) == (reason, name, 1, [name])
    assert properties.headers["own"] == "1" and drain(channel, name) == []


def test_exclusive_and_auto_delete_queues_end_with_their_clients(port, connection, channel, name):
    with amqp(port) as other:
        own = private_queue(other.channel())
        with refused(405):
            connection.channel().basic_get(own)
    channel.queue_declare(name, durable=True, auto_delete=True)
    tags = [channel.basic_consume(name, print) for _ in range(2)]
    channel.basic_cancel(tags[0])
    assert channel.queue_declare(name, passive=True).method.consumer_count == 1
    channel.basic_cancel(tags[1])

    def is_gone(queue):
        try:
            connection.channel().queue_declare(queue, passive=True)
        except ChannelClosedByBroker as error:
            return error.reply_code == 404

    until(lambda: is_gone(own) and is_gone(name))


def test_a_cancelled_consumer_keeps_what_it_holds_and_a_deleted_queue_cancels(connection, channel, name):
    channel.queue_declare(name, durable=True)
    channel.basic_publish("", name, b"held")
    got = collect(channel, name, consumer_tag="first")
    pump([connection], lambda: got)
    channel.basic_cancel("first")
    assert drain(channel, name) == []
    channel.basic_nack(got[0][0].delivery_tag)
    assert get(channel, name, auto_ack=True)[2] == b"held"
    cancels = []
    channel.add_on_cancel_callback(cancels.append)
    collect(channel, name)
    connection.channel().queue_delete(name)
    pump([connection], lambda: cancels)


def test_mistakes_close_the_channel_with_their_code(connection, channel, name):
    channel.queue_declare(name, durable=True)
    channel.exchange_declare(name, "direct")
    for code, mistake in [
        (404, lambda it: it.basic_consume("missing", print)),
        (404, lambda it: it.queue_bind(name, "missing")),
        (404, lambda it: it.confirm_delivery() or it.basic_publish("missing", "", b"")),
        (406, lambda it: it.queue_declare(name, durable=True, auto_delete=True)),
        (406, lambda it: it.exchange_declare(name, "topic")),
        (403, lambda it: it.queue_declare("amq.own", durable=True)),
        (403, lambda it: it.exchange_delete("amq.direct")),
    ]:
        with refused(code):
            mistake(connection.channel())


def test_heartbeats_keep_a_connection_and_their_absence_ends_it(esker):
    lively, silent = (amqp(esker.ports["amqp"], heartbeat=1) for _ in range(2))
    own = private_queue(silent.channel())
    lively.sleep(3)
    with refused(404):
        lively.channel().queue_declare(own, passive=True)
    assert esker.do("GET", TOPICS)["topics"] == []


def test_what_esker_lacks_is_refused_and_a_virtual_host_is_a_namespace(esker):
    def channel(**settings):
        return amqp(esker.ports["amqp"], **settings).channel()

    with refused(406):
        channel().queue_declare("q", arguments={"x-max-length": 1})
    for lacking in (
        lambda it: it.tx_select(),
        lambda it: it.exchange_declare("e", "headers"),
        lambda it: it.exchange_bind("a", "b"),
    ):
        with pytest.raises(ConnectionClosedByBroker):
            lacking(channel())
    own = channel(virtual_host="acme/shop")
    own.confirm_delivery()
    own.queue_declare("orders")
    own.basic_publish("", "orders", b"1")
    with refused(406):
        own.basic_publish("", "orders", b"x" * 6_000_000)
    assert esker.values() == [1]


def test_a_prefetch_for_the_channel_counts_all_its_consumers(esker):
    connection = amqp(esker.ports["amqp"])
    channel = connection.channel()
    channel.basic_qos(prefetch_count=3, global_qos=True)
    queues = [private_queue(channel) for _ in range(2)]
    inboxes = [collect(channel, queue) for queue in queues]
    for queue in queues * 4:
        channel.basic_publish("", queue, b"")
    for count in (3, 6, 8):
        pump([connection], lambda count=count: sum(map(len, inboxes)) >= count)
        connection.sleep(0.1)
        assert sum(map(len, inboxes)) == count
        channel.basic_ack(0, multiple=True)
