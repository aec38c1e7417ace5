"""A server with Pulsar's listener, and short ways to use it."""

import os
import subprocess
import time

import pulsar
import pytest
import requests

PATIENCE_MS = 30_000
EARLIEST = pulsar.InitialPosition.Earliest
# A batch ends at ten messages, or at a flush.
BATCHES = {"batching_enabled": True, "batching_max_messages": 10, "batching_max_publish_delay_ms": 60_000}


class Esker:
    def __init__(self, directory, *flags):
        self.command = [os.environ["ESKER_BINARY"], "serve", "--data-dir", directory, *flags]
        self.url, self.service_url = "http://127.0.0.1:0", "pulsar://127.0.0.1:0"
        self.start()

    def start(self):
        listen, pulsar_listen = (url.split("//")[1] for url in (self.url, self.service_url))
        command = [*self.command, "--listen", listen, "--pulsar-listen", pulsar_listen]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url, self.service_url = (self.process.stdout.readline().split()[-1] for _ in range(2))

    def crash_and_restart(self):
        self.process.kill()
        self.process.communicate()
        self.start()

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=20)
        assert self.process.returncode == 0

    def native(self, method, topic, rest="", **more):
        answer = requests.request(method, f"{self.url}/v1/topics/public/default/{topic}{rest}", **more)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def records(self, topic):
        return self.native("GET", topic, "/records?from=earliest&limit=100000")["records"]

    def sql(self, query):
        answer = requests.post(f"{self.url}/v1/sql", json={"query": query})
        assert answer.ok, answer.text
        return answer.json()["rows"]

    def admin(self, method, path, body=None, status=None):
        answer = requests.request(method, f"{self.url}/admin/v2/{path}", json=body)
        assert answer.status_code == status if status else answer.ok, (answer.status_code, answer.text)
        return answer.json() if answer.content else None

    def backlog(self, topic, subscription="s"):
        return self.admin("GET", f"persistent/public/default/{topic}/stats")["subscriptions"][subscription][
            "msgBacklog"
        ]

    def offload(self, topic):
        self.native("POST", topic, "/offload")
        assert self.native("GET", topic)["hot_bytes"] == 0


def connect(url, **settings):
    return pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error), **settings)


def numbered(numbers):
    return [b"%d" % number for number in numbers]


def send_all(producer, values, each=lambda number: {}):
    """Gives the id of each, once all are acknowledged."""
    answers = {}
    for number, value in enumerate(values):
        producer.send_async(
            value, lambda result, id, n=number: answers.update({n: (result, place(id))}), **each(number)
        )
    producer.flush()
    until(lambda: len(answers) == len(values))
    assert {result for result, _ in answers.values()} == {pulsar.Result.Ok}
    return [answers[number][1] for number in range(len(values))]


def place(id):
    return id.entry_id(), id.batch_index()


def next_from(source, millis):
    return source.read_next(millis) if isinstance(source, pulsar.Reader) else source.receive(millis)


def take(source, count):
    return [next_from(source, PATIENCE_MS) for _ in range(count)]


def data(messages):
    return [message.data() for message in messages]


def assert_quiet(source):
    with pytest.raises(pulsar.Timeout):
        print(next_from(source, 300).data())


def gather(consumers, count):
    """What each gets, and acknowledges, of so many messages."""
    got = [[] for _ in consumers]

    def has_all():
        for consumer, messages in zip(consumers, got, strict=True):
            for message in consumer.batch_receive():
                messages.append(message)
                consumer.acknowledge(message)
        return sum(map(len, got)) >= count

    until(has_all)
    return got


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.02)
