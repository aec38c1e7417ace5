import re
import time
from itertools import chain

import mmh3
import pulsar
import pytest
from pulsar import ConsumerType, MessageId, RegexSubscriptionMode

from .rig import BATCHES, EARLIEST, assert_quiet, connect, data, gather, numbered, place, send_all, take, until


@pytest.fixture
def ids(client, topic, settle):
    """Fills the topic with three batches of ten."""
    ids = send_all(client.create_producer(topic, **BATCHES), numbered(range(30)))
    settle(topic)
    return ids


def subscribe(client, topic, kind=ConsumerType.Exclusive, **settings):
    return client.subscribe(topic, "s", kind, initial_position=EARLIEST, **settings)


def test_an_exclusive_subscription_has_one_consumer_and_an_unused_one_takes_any_type(client, topic, ids):
    first = subscribe(client, topic)
    for kind in ConsumerType.Exclusive, ConsumerType.Shared:
        with pytest.raises(pulsar.ConsumerBusy):
            subscribe(client, topic, kind)
    take(first, 30)
    first.close()
    messages = take(subscribe(client, topic, ConsumerType.Shared), 30)
    assert data(messages) == numbered(range(30)) and {it.redelivery_count() for it in messages} == {0}
    assert_quiet(client.subscribe(topic, "from the end/é"))


def test_a_failover_consumer_goes_on_where_the_active_one_stopped(client, topic, ids):
    active, standby = (subscribe(client, topic, ConsumerType.Failover, consumer_name="same") for _ in range(2))
    active.acknowledge_cumulative(take(active, 15)[-1])
    assert_quiet(standby)
    active.close()
    # Without batch-index acks, the batch that was begun comes again.
    assert data(take(standby, 20)) == numbered(range(10, 30))


def test_shared_consumers_get_whole_batches_and_no_more_than_they_ask_for(esker, client, topic, ids):
    slow, other = (subscribe(client, topic, ConsumerType.Shared, receiver_queue_size=2) for _ in range(2))
    stats = f"persistent/public/default/{topic}/stats"
    until(lambda: esker.admin("GET", stats)["subscriptions"]["s"]["unackedMessages"] == 20)
    got = [[place(it.message_id()) for it in take(consumer, count)] for consumer, count in [(other, 20), (slow, 10)]]
    assert sorted(got[0] + got[1]) == ids and len({entry for entry, _ in got[1]}) == 1


def test_a_consumer_without_a_queue_gets_one_message_at_a_time(esker, client, topic):
    send_all(client.create_producer(topic), numbered(range(3)))
    consumer = subscribe(client, topic, ConsumerType.Shared, receiver_queue_size=0)
    assert consumer.receive().data() == b"0"
    assert data(take(subscribe(client, topic, ConsumerType.Shared), 2)) == [b"1", b"2"]


def test_key_shared_goes_by_the_ordering_key_and_spreads_the_keys(client, topic):
    consumers = [subscribe(client, topic, ConsumerType.KeyShared) for _ in range(2)]
    keys = lambda n: {"partition_key": str(n), "ordering_key": str(n % 50)}
    send_all(client.create_producer(topic), numbered(range(200)), keys)
    one, other = ({it.ordering_key() for it in messages} for messages in gather(consumers, 200))
    assert one and other and not one & other


def test_sticky_consumers_get_the_keys_of_their_ranges_and_other_keys_wait(client, topic, settle):
    def sticky(first, last):
        policy = pulsar.ConsumerKeySharedPolicy(pulsar.KeySharedMode.Sticky, sticky_ranges=[(first, last)])
        return subscribe(client, topic, ConsumerType.KeyShared, key_shared_policy=policy)

    send_all(client.create_producer(topic), numbered(range(100)), lambda n: {"partition_key": f"k{n}"})
    settle(topic)
    low = [n for n in range(100) if mmh3.hash(f"k{n}", signed=False) % 65536 < 30_000]
    first = sticky(0, 29_999)
    assert data(take(first, len(low))) == numbered(low)
    assert_quiet(first)
    with pytest.raises(pulsar.ConsumerBusy):
        sticky(29_999, 65_535)
    assert data(take(sticky(30_000, 65_535), 100 - len(low))) == numbered(n for n in range(100) if n not in low)


@pytest.mark.parametrize(
    ("kind", "by_index", "acked", "left"),
    [
        (ConsumerType.Shared, False, [*range(10, 20), 3, 25], [*range(10), *range(20, 30)]),
        (ConsumerType.Shared, True, [*range(10, 20), 0, 3, 25], [1, 2, *range(4, 10), *range(20, 25), *range(26, 30)]),
        (ConsumerType.Exclusive, False, 19, range(20, 30)),
        (ConsumerType.Exclusive, True, 14, range(15, 30)),
    ],
    ids=["individual", "batch index", "cumulative", "cumulative by index"],
)
def test_exactly_what_is_not_acknowledged_comes_again(esker, client, topic, ids, kind, by_index, acked, left):
    consumer = subscribe(client, topic, kind, batch_index_ack_enabled=by_index)
    messages = take(consumer, 30)
    if isinstance(acked, int):
        consumer.acknowledge_cumulative(messages[acked])
    else:
        for number in acked:
            consumer.acknowledge(messages[number])
    consumer.close()
    assert esker.backlog(topic) == len(left)
    consumer = subscribe(client, topic, kind)
    messages = take(consumer, len(left))
    assert data(messages) == numbered(left)
    for message in messages:
        consumer.acknowledge(message)
    consumer.close()
    assert esker.backlog(topic) == 0


@pytest.mark.parametrize("kind", [ConsumerType.Shared, ConsumerType.Exclusive, ConsumerType.KeyShared])
def test_redeliveries_are_counted(client, topic, settle, kind):
    send_all(client.create_producer(topic), [b"good", b"bad"], lambda n: {"partition_key": str(n)})
    settle(topic)
    consumer = subscribe(client, topic, kind, negative_ack_redelivery_delay_ms=200)
    good, bad = take(consumer, 2)
    consumer.acknowledge(good)
    consumer.negative_acknowledge(bad)
    (again,) = take(consumer, 1)
    consumer.redeliver_unacknowledged_messages()
    assert [(it.data(), it.redelivery_count()) for it in (again, *take(consumer, 1))] == [(b"bad", 1), (b"bad", 2)]


def test_a_message_that_keeps_failing_goes_to_the_dead_letter_topic(esker, client, topic, settle):
    client.create_producer(topic).send(b"poison", properties={"a": "b"})
    settle(topic)
    policy = pulsar.ConsumerDeadLetterPolicy(2, f"{topic}-DLQ", "waiting")
    consumer = subscribe(
        client, topic, ConsumerType.Shared, dead_letter_policy=policy, negative_ack_redelivery_delay_ms=100
    )
    for _ in range(3):
        consumer.negative_acknowledge(take(consumer, 1)[0])
    until(lambda: esker.backlog(topic) == 0)
    (letter,) = take(client.subscribe(f"{topic}-DLQ", "waiting"), 1)
    assert (letter.data(), letter.properties()["a"]) == (b"poison", "b") and "REAL_TOPIC" in letter.properties()


def test_a_retry_topic_brings_a_message_back_after_its_delay(client, topic):
    """Java's and Go's clients do these steps themselves in `reconsumeLater`."""
    retries = f"{topic}-s-RETRY"
    consumer = subscribe(client, [topic, retries], ConsumerType.Shared)
    client.create_producer(topic).send(b"x")
    (first,), due = take(consumer, 1), int(time.time() * 1000) + 1000
    client.create_producer(retries).send(first.data(), {"RECONSUMETIMES": "1"}, deliver_at=due)
    consumer.acknowledge(first)
    (second,) = take(consumer, 1)
    assert second.topic_name().endswith(retries) and time.time() * 1000 >= due


def test_seek_by_id_and_by_time(client, topic, settle):
    producer = client.create_producer(topic, **BATCHES)
    for first in 0, 10, 20:
        send_all(producer, numbered(range(first, first + 10)))
        time.sleep(0.01)
    settle(topic)
    consumer = subscribe(client, topic)
    messages = take(consumer, 30)
    consumer.acknowledge_cumulative(messages[-1])
    for source in consumer, client.create_reader(topic, MessageId.latest):
        for target, first in [
            (messages[14].message_id(), 15),
            (messages[20].publish_timestamp(), 20),
            (MessageId.earliest, 0),
        ]:
            source.seek(target)
            assert data(take(source, 30 - first)) == numbered(range(first, 30))
        source.seek(MessageId.earliest)
        source.seek(MessageId.latest)
        assert_quiet(source)


def test_a_seek_reaches_the_other_consumers(client, topic):
    seeker, other = (subscribe(client, topic, ConsumerType.Shared, receiver_queue_size=5) for _ in range(2))
    send_all(client.create_producer(topic), numbered(range(20)))
    gather([seeker, other], 20)
    seeker.seek(MessageId.earliest)
    assert sorted(data(chain(*gather([seeker, other], 20)))) == sorted(numbered(range(20)))


def test_unsubscribing_needs_the_last_consumer_and_forgets_the_position(esker, client, topic, ids):
    first, second = (subscribe(client, topic, ConsumerType.Shared) for _ in range(2))
    gather([first, second], 30)
    with pytest.raises(pulsar.ConsumerBusy):
        first.unsubscribe()
    second.close()
    first.unsubscribe()
    assert esker.admin("GET", f"persistent/public/default/{topic}/subscriptions") == []
    assert data(take(subscribe(client, topic), 30)) == numbered(range(30))


def test_partitions_lists_of_topics_and_patterns(esker, client, topic, settle):
    names = [f"{topic}-a", f"{topic}-b"]
    esker.admin("PUT", f"persistent/public/default/{names[0]}/partitions", 3)
    assert client.get_topic_partitions(names[0]) == [
        f"persistent://public/default/{names[0]}-partition-{n}" for n in range(3)
    ]
    for name in *names, f"other-{topic}":
        send_all(client.create_producer(name), numbered(range(12)), lambda n: {"partition_key": str(n)})
        settle(name)
    assert esker.sql(f'select count(*), count(distinct _partition) from "{names[0]}"') == [[12, 3]]
    pattern = re.compile(f"persistent://public/default/{topic}-.*")
    for number, chosen in enumerate([names, pattern]):
        consumer = client.subscribe(chosen, f"s{number}", initial_position=EARLIEST)
        (messages,) = gather([consumer], 24)
        assert sorted(data(messages)) == sorted(numbered(range(12)) * 2)
        assert {it.message_id().partition() for it in messages} == {-1, 0, 1, 2}
        consumer.close()
        stats = esker.admin("GET", f"persistent/public/default/{names[0]}/partitioned-stats")
        assert stats["subscriptions"][f"s{number}"]["msgBacklog"] == 0


def test_a_non_persistent_topic_reaches_only_those_who_are_there(esker, client, topic):
    name = f"non-persistent://public/default/{topic}"
    producer, consumer = client.create_producer(name), subscribe(client, name)
    client.create_producer(topic).send(b"persistent")
    producer.send(b"seen")
    assert data(take(consumer, 1)) == [b"seen"]
    consumer.close()
    producer.send(b"missed")
    mode = RegexSubscriptionMode.NonPersistentOnly
    consumers = (
        subscribe(client, name),
        client.subscribe(re.compile(f"public/default/{topic}"), "p", regex_subscription_mode=mode),
    )
    producer.send(b"again")
    assert [(it.data(), it.topic_name()) for consumer in consumers for it in take(consumer, 1)] == [
        (b"again", name)
    ] * 2
    assert name in esker.admin("GET", "non-persistent/public/default")


def test_a_client_may_look_topics_up_over_http(esker, topic):
    client = connect(esker.url)
    esker.admin("PUT", f"persistent/public/default/{topic}/partitions", 2)
    consumer = client.subscribe(re.compile(f"persistent://public/default/{topic}"), "s")
    send_all(client.create_producer(topic), numbered(range(4)))
    assert sorted(data(take(consumer, 4))) == numbered(range(4))
    client.close()
