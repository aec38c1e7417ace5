"""A server with every protocol's listener, and short ways to use each."""

import contextlib
import queue
import time

import confluent_kafka
import paho.mqtt.client as paho
import pika
from confluent_kafka.admin import AdminClient, NewTopic
from replication_suite.region import Region
from security_suite.rig import free_port, until

PATIENCE = 30
PROTOCOLS = ("pulsar", "kafka", "mqtt", "amqp")
TOPICS = "/v1/topics/public/default"


class Esker(Region):
    def __init__(self, directory, *flags, ports=None):
        self.ports = {protocol: free_port() for protocol in PROTOCOLS} | (ports or {})
        listeners = [f"--{protocol}-listen=127.0.0.1:{port}" for protocol, port in self.ports.items()]
        super().__init__("default", directory, [*listeners, *flags])
        self.kafka = f"127.0.0.1:{self.ports['kafka']}"

    def crash_and_restart(self):
        self.kill()
        self.start()

    def stop_without_logging(self, *words):
        self.process.terminate()
        assert self.process.wait(20) == 0
        log = self.log.read_text()
        assert not any(word in log for word in words), log[-3000:]

    def sql(self, query):
        return self.do("POST", "/v1/sql", {"query": query})["rows"]


def admin(servers, **settings):
    return AdminClient({"bootstrap.servers": servers, **dotted(settings)})


def dotted(settings):
    return {name if name.endswith("_cb") else name.replace("_", "."): value for name, value in settings.items()}


def create_topic(servers, topic, partitions, **more):
    client = admin(servers)
    client.create_topics([NewTopic(topic, partitions, **more)])[topic].result(PATIENCE)


def producer(servers, **settings):
    return confluent_kafka.Producer({"bootstrap.servers": servers, **dotted(settings)})


def produce(servers, topic, messages, **settings):
    """Each message is a value or the arguments of `produce`. Gives each one's offset, or its error's name."""
    client, reports = producer(servers, **settings), []
    for message in messages:
        arguments = message if isinstance(message, dict) else {"value": message}
        client.produce(
            topic, on_delivery=lambda error, it: reports.append(error.name() if error else it.offset()), **arguments
        )
    assert client.flush(PATIENCE) == 0
    return reports


def consumer(servers, group="g", **settings):
    own = {"bootstrap.servers": servers, "group.id": group, "auto.offset.reset": "earliest"}
    return contextlib.closing(confluent_kafka.Consumer(own | dotted(settings)))


def poll(client, count):
    got = []
    until(lambda: got.extend(client.consume(count - len(got), 0.1)) or len(got) >= count, PATIENCE)
    assert not any(message.error() for message in got), [message.error() for message in got]
    return got


def numbered(numbers):
    return [b"%d" % number for number in numbers]


class Mqtt(paho.Client):
    """Waits for the answer to each call, and keeps the messages that it gets."""

    def __init__(self, name="", version=paho.MQTTv5, **settings):
        super().__init__(
            paho.CallbackAPIVersion.VERSION2, name, protocol=version, reconnect_on_failure=False, **settings
        )
        self.inbox, self.answers, self.ended = queue.Queue(), queue.Queue(), queue.Queue()
        self.on_message = lambda _, __, message: self.inbox.put(message)
        self.on_connect = lambda _, __, flags, reason, properties: self.answers.put((reason, flags.session_present))
        self.on_subscribe = self.on_unsubscribe = lambda _, __, ___, reasons, properties: self.answers.put(reasons)
        self.on_publish = lambda _, __, ___, reason, properties: self.answers.put(reason)
        self.on_disconnect = lambda _, __, flags, reason, properties: self.ended.put(reason)

    def open(self, port, **settings):
        self.connect("127.0.0.1", port, **settings)
        self.loop_start()
        self.reason, self.is_resumed = self.answers.get(timeout=PATIENCE)
        return self

    def ask(self, method, *arguments, **more):
        getattr(self, method)(*arguments, **more)
        return self.answers.get(timeout=PATIENCE)

    def listen(self, *arguments, **more):
        assert not any(reason.is_failure for reason in self.ask("subscribe", *arguments, **more))
        return self

    def say(self, topic, payload, qos=1, **more):
        assert not self.ask("publish", topic, payload, qos, **more).is_failure

    def take(self, count):
        return [self.inbox.get(timeout=PATIENCE) for _ in range(count)]

    def heard(self, count):
        return [(message.topic, message.payload) for message in self.take(count)]

    def is_quiet(self):
        time.sleep(0.3)
        return self.inbox.empty()

    def leave(self):
        self.disconnect()
        self.loop_stop()


def amqp(port, **settings):
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, **settings))


def get(channel, name, auto_ack=False):
    """The next message's method, properties and body."""
    got = []
    until(lambda: got.append(channel.basic_get(name, auto_ack)) or got[-1][0], PATIENCE)
    return got[-1]


def drain(channel, name):
    return list(iter(lambda: channel.basic_get(name, auto_ack=True)[2], None))
