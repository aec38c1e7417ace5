"""Pulsar's WebSocket API and REST produce."""

import base64
import json

import pytest
import requests
from pulsar import MessageId
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from .rig import BATCHES, EARLIEST, data, numbered, place, send_all, take, until


def socket(esker, role, path):
    return connect(f"{esker.url.replace('http', 'ws')}/ws/v2/{role}/persistent/public/default/{path}")


def frames(connection, count):
    return [json.loads(connection.recv(30)) for _ in range(count)]


def payloads(frames):
    return [base64.b64decode(frame["payload"]) for frame in frames]


def answer(connection, frame, **more):
    connection.send(json.dumps({"messageId": frame["messageId"], **more}))


def assert_silent(connection):
    with pytest.raises(TimeoutError):
        print(connection.recv(0.3))


def test_a_producer_gets_an_answer_to_each_frame_in_turn(esker, client, topic):
    with socket(esker, "producer", f"{topic}?producerName=web") as producer:
        producer.send(json.dumps({"payload": "aGk=", "key": "k", "properties": {"a": "b"}, "context": "1"}))
        producer.send("not JSON")
        producer.send(json.dumps({"payload": "!", "context": "3"}))
        producer.send(json.dumps({"payload": "", "context": "4"}))
        answers = frames(producer, 4)
    results = [(it["result"], it["context"]) for it in answers]
    assert results == [("ok", "1"), ("send-error:3", None), ("send-error:7", "3"), ("ok", "4")]
    first, second = take(client.subscribe(topic, "s", initial_position=EARLIEST), 2)
    assert (first.data(), first.partition_key(), first.properties(), first.producer_name()) == (
        b"hi",
        "k",
        {"a": "b"},
        "web",
    )
    assert place(MessageId.deserialize(base64.b64decode(answers[3]["messageId"]))) == place(second.message_id())


def test_a_consumer_acks_nacks_and_stays_within_its_queue(esker, client, topic, settle):
    send_all(client.create_producer(topic, **BATCHES), numbered(range(4)), lambda n: {"partition_key": "k"})
    settle(topic)
    query = "subscriptionInitialPosition=Earliest&subscriptionType=Shared&receiverQueueSize=2"
    with socket(esker, "consumer", f"{topic}/s?{query}&negativeAckRedeliveryDelay=10&maxRedeliverCount=1") as consumer:
        first = frames(consumer, 2)
        assert payloads(first) == [b"0", b"1"] and first[0]["key"] == "k"
        assert_silent(consumer)
        answer(consumer, first[0])
        answer(consumer, first[1], type="negativeAcknowledge")
        for frame in frames(consumer, 2):
            answer(consumer, frame)
        (again,) = frames(consumer, 1)
        assert (payloads([again]), again["redeliveryCount"]) == ([b"1"], 1)
        answer(consumer, again, type="negativeAcknowledge")
        until(lambda: esker.backlog(topic) == 0)
        with pytest.raises(InvalidStatus, match="409"):
            socket(esker, "consumer", f"{topic}/s")
        consumer.send(json.dumps({"messageId": "?"}))
        with pytest.raises(ConnectionClosed, match="not a message id"):
            consumer.recv(30)
    assert data(take(client.create_reader(f"{topic}-s-DLQ", MessageId.earliest), 1)) == [b"1"]


def test_a_pulling_consumer_of_a_partitioned_topic(esker, topic):
    esker.admin("PUT", f"persistent/public/default/{topic}/partitions", 3)
    with (
        socket(esker, "consumer", f"{topic}/s?pullMode=true") as consumer,
        socket(esker, "producer", topic) as producer,
    ):
        for value in numbered(range(6)):
            producer.send(json.dumps({"payload": base64.b64encode(value).decode()}))
        frames(producer, 6)
        assert_silent(consumer)
        consumer.send(json.dumps({"type": "permit", "permitMessages": 6}))
        got = frames(consumer, 6)
        assert sorted(payloads(got)) == numbered(range(6))
        for frame in got:
            answer(consumer, frame)
        until(lambda: all(esker.backlog(f"{topic}-partition-{n}") == 0 for n in range(3)))
        consumer.send(json.dumps({"type": "isEndOfTopic"}))
        assert frames(consumer, 1) == [{"endOfTopic": False}]
        consumer.send(json.dumps({"type": "unsubscribe"}))
        until(lambda: esker.admin("GET", f"persistent/public/default/{topic}/subscriptions") == [])


def test_a_reader_goes_on_after_an_id(esker, client, topic, settle):
    send_all(client.create_producer(topic, **BATCHES), numbered(range(15)))
    settle(topic)
    with socket(esker, "reader", f"{topic}?messageId=earliest&receiverQueueSize=4") as reader:
        got = frames(reader, 4)
        assert_silent(reader)
        answer(reader, got[0])
        assert payloads(got + frames(reader, 1)) == numbered(range(5))
    with socket(esker, "reader", f"{topic}?messageId={got[3]['messageId']}") as reader:
        assert payloads(frames(reader, 11)) == numbered(range(4, 15))


def test_rest_produce(esker, client, topic):
    url = f"{esker.url}/topics/persistent/public/default/{topic}"
    esker.admin("PUT", f"persistent/public/default/{topic}/partitions", 4)
    body = {
        "valueSchema": json.dumps({"name": "", "schema": "", "type": "STRING", "properties": {}}),
        "messages": [
            {"key": "a", "payload": "é", "properties": {"p": "q"}, "eventTime": 5},
            {"key": "b", "payload": "2"},
        ],
    }
    results = requests.post(url, json=body).json()
    # Java's hash of "a" is 97.
    assert [it["messageId"] for it in results["messagePublishResults"]] == ["0:0:1", "0:0:2"]
    assert results["schemaVersion"] == 0
    (message,) = take(client.create_reader(f"{topic}-partition-1", MessageId.earliest), 1)
    assert (message.data().decode(), message.properties(), message.event_timestamp()) == ("é", {"p": "q"}, 5)
    results = requests.post(f"{url}/partitions/2", json=body).json()["messagePublishResults"]
    assert [it["messageId"] for it in results] == ["0:1:2", "0:2:2"]
    assert requests.post(f"{url}/partitions/4", json=body).status_code == 404
    assert "messages" in requests.post(url, json={}).json()["reason"]
