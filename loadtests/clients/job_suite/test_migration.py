"""The other side is a second Esker, written to by the official clients."""

import pulsar
from protocol_suite.rig import create_topic, produce
from security_suite.guarded import SECRET, forge
from security_suite.rig import Authority, pair

from .rig import CONNECTORS, topic


def essence(server, name):
    fields = ("key", "value", "tombstone", "headers", "header_list", "event_time")
    by_key = sorted(server.records(topic(name)), key=lambda record: record["key"])
    return [{field: record.get(field) for field in fields} for record in by_key]


def test_a_kafka_topic_is_copied_once_with_its_keys_headers_and_times(start, esker):
    old = start()
    create_topic(old.kafka, "t", 3)

    def write(numbers):
        headers = [("h", b"1"), ("h", b"\xff")]
        messages = [
            {"key": f"k{n % 7}", "value": b"%d" % n if n % 9 else None, "timestamp": 1000 + n, "headers": headers}
            for n in numbers
        ]
        produce(old.kafka, "t", messages, compression_type="zstd", enable_idempotence=True)

    settings = {"type": "kafka_source", "url": f"kafka://{old.kafka}", "topic": "t", "settings": {"topic": "t"}}
    assert "UnknownTopic" in esker.refusal("PUT", f"{CONNECTORS}/c", settings | {"settings": {"topic": "u"}})["message"]
    write(range(3000))
    esker.deploy("c", **settings)
    esker.reaches("c", written=3000)
    for server, numbers in (esker, range(3000, 3100)), (old, range(3100, 3200)):
        server.crash_and_restart()
        write(numbers)
        esker.reaches("c", written=numbers.stop)
    assert essence(esker, "t") == essence(old, "t")


def test_a_broker_that_kafka_names_must_be_allowed_too(start, esker):
    old = start("--kafka-advertise", "localhost:9")
    old.put("t", [1])
    settings = {"type": "kafka_source", "url": f"kafka://{old.kafka}", "topic": "t", "settings": {"topic": "t"}}
    assert '"localhost:9"' in esker.refusal("PUT", f"{CONNECTORS}/c", settings)["message"]


def test_a_pulsar_topic_is_copied_once_with_its_keys_properties_and_times(start, esker):
    old = start()
    old.do("PUT", topic("t"), {"partitions": 2})
    url = f"pulsar://127.0.0.1:{old.ports['pulsar']}"
    client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    producer = client.create_producer(
        "t", batching_enabled=True, compression_type=pulsar.CompressionType.LZ4, block_if_queue_full=True
    )

    def write(numbers):
        for n in numbers:
            producer.send_async(
                b"%d" % n, None, partition_key=f"k{n % 7}", properties={"p": "1"}, event_timestamp=1000 + n
            )
        producer.flush()

    settings = {"type": "pulsar_source", "url": url, "topic": "t", "settings": {"topic": "t"}}
    assert "Pulsar" in esker.refusal("PUT", f"{CONNECTORS}/c", settings | {"settings": {"topic": "u"}})["message"]
    write(range(6000))
    esker.deploy("c", **settings)
    esker.reaches("c", written=6000)
    esker.crash_and_restart()
    write(range(6000, 6100))
    esker.reaches("c", written=6100)
    client.close()
    assert essence(esker, "t") == essence(old, "t")


def test_both_sources_log_in_over_tls(start, esker, tmp_path):
    authority, secret = Authority(tmp_path, "authority"), tmp_path / "secret"
    secret.write_bytes(SECRET)
    old = start("--auth-secret-file", secret, *map(str, pair("--tls", authority.issue("old"))))
    token = forge({"sub": "root", "esker_admin": True})
    old.http.verify, old.http.headers["authorization"] = authority.file, f"Bearer {token}"
    old.put("t", [1])
    for protocol, name in ("kafka", "password"), ("pulsar", "token"):
        settings = {
            "type": f"{protocol}_source",
            "url": f"{protocol}+ssl://127.0.0.1:{old.ports[protocol]}",
            "topic": protocol,
        }
        settings |= {"settings": {"topic": "t", "ca_certificate": authority.file.read_text()}}
        assert esker.ask("PUT", f"{CONNECTORS}/c", settings | {"secrets": {name: "wrong"}}).status_code == 400
        esker.deploy(protocol, **settings, secrets={name: token})
        esker.reaches(protocol, written=1)
