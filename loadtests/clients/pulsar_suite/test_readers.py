import pulsar
import pytest
from pulsar import MessageId

from .rig import BATCHES, EARLIEST, Esker, assert_quiet, connect, data, numbered, place, send_all, take, until


def read_all(reader):
    messages = []
    while reader.has_message_available():
        messages += take(reader, 1)
    return messages


def test_a_reader_starts_after_an_id_or_at_it_and_knows_where_the_topic_ends(client, topic, settle):
    consumer = client.subscribe(topic, "s")
    assert consumer.get_last_message_id().entry_id() == -1
    assert read_all(client.create_reader(topic, MessageId.earliest)) == []
    client.create_producer(topic).send(b"0")
    send_all(client.create_producer(topic, **BATCHES), numbered(range(1, 26)))
    settle(topic)
    assert place(consumer.get_last_message_id()) == (21, 4)
    messages = read_all(client.create_reader(topic, MessageId.earliest, receiver_queue_size=3))
    assert data(messages) == numbered(range(26))
    for start in 0, 1, 10, 14, 25:
        for inclusive in False, True:
            reader = client.create_reader(topic, messages[start].message_id(), start_message_id_inclusive=inclusive)
            assert data(read_all(reader)) == numbered(range(start + (not inclusive), 26))
    assert data(read_all(client.create_reader(topic, MessageId.latest, start_message_id_inclusive=True))) == [b"25"]
    assert read_all(client.create_reader(topic, MessageId.latest)) == []
    with pytest.raises(pulsar.NotAllowedError):
        client.create_reader(topic, MessageId(ledger_id=1234, entry_id=5))


def test_an_id_saved_while_hot_works_from_parquet_after_a_crash(tmp_path):
    esker = Esker(tmp_path)
    client = connect(esker.service_url)
    send_all(client.create_producer("t", **BATCHES), numbered(range(30)))
    saved = take(client.create_reader("t", MessageId.earliest), 14)[-1].message_id().serialize()
    following = client.create_reader("t", MessageId.earliest, receiver_queue_size=1)
    take(following, 10)
    esker.offload("t")
    esker.crash_and_restart()
    assert data(read_all(client.create_reader("t", MessageId.deserialize(saved)))) == numbered(range(14, 30))
    consumer = client.subscribe("t", "s")
    consumer.seek(MessageId.deserialize(saved))
    assert data(take(consumer, 16)) == numbered(range(14, 30))
    assert data(take(following, 20)) == numbered(range(10, 30))
    assert_quiet(following)
    client.close()
    esker.stop()


@pytest.mark.parametrize("batches", [{}, BATCHES], ids=["single", "batched"])
def test_compacted_reads_and_table_views_give_the_latest_of_each_key(esker, client, topic, settle, batches):
    history = [("a", b"1"), ("b", b"2"), ("c", b"3"), ("d", b"4"), ("a", b"5"), ("b", None), ("c", b"")]
    producer = client.create_producer(topic, **batches)
    ids = send_all(producer, [value for _, value in history], lambda n: {"partition_key": history[n][0]})
    settle(topic)
    reader = client.create_reader(topic, MessageId.earliest, is_read_compacted=True)
    assert [(it.data(), place(it.message_id())) for it in read_all(reader)] == [(b"4", ids[3]), (b"5", ids[4])]
    consumer = client.subscribe(topic, "s", initial_position=EARLIEST, is_read_compacted=True)
    assert data(take(consumer, 2)) == [b"4", b"5"]
    until(lambda: esker.backlog(topic) == 2)
    table = client.create_table_view(topic)
    assert (len(table), table.get("a"), table.get("d")) == (2, b"5", b"4")
    send_all(producer, [b"6", b"7"], lambda n: {"partition_key": "d"})
    assert data(take(reader, 2)) == data(take(consumer, 2)) == [b"6", b"7"]
    until(lambda: table.get("d") == b"7")


def test_an_erased_key_leaves_the_rest_of_its_batch_and_their_ids(esker, client, topic, settle):
    producer = client.create_producer(topic, **BATCHES)
    ids = send_all(producer, numbered(range(20)), lambda n: {"partition_key": "gone" if n % 10 in (0, 9) else "kept"})
    settle(topic)
    esker.native("DELETE", topic, "/keys/gone")
    kept = [n for n in range(20) if n % 10 not in (0, 9)]
    messages = read_all(client.create_reader(topic, MessageId.earliest))
    assert [(int(it.data()), place(it.message_id())) for it in messages] == [(n, ids[n]) for n in kept]
    consumer = client.subscribe(topic, "s", initial_position=EARLIEST)
    messages = take(consumer, 16)
    assert data(messages) == numbered(kept)
    for message in messages:
        consumer.acknowledge(message)
    until(lambda: esker.backlog(topic) == 0)
