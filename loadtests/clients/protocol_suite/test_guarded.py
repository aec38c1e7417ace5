"""TLS, tokens, rights and quotas, which each adapter has from the broker."""

import ssl
import time

import kafka
import pika
import pytest
from confluent_kafka import KafkaException
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker
from security_suite.guarded import SECRET, forge
from security_suite.rig import Authority, pair, until

from .raw import Raw, request
from .rig import PATIENCE, admin, amqp, consumer, get, poll, produce

SHOP = "acme/shop"


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path, "authority")


@pytest.fixture
def esker(start, tmp_path, authority):
    (tmp_path / "secret").write_bytes(SECRET)
    server = start("--auth-secret-file", tmp_path / "secret", *pair("--tls", authority.issue("server")))
    server.http.verify, server.trusted = str(authority.file), str(authority.file)
    server.http.headers["authorization"] = "Bearer " + forge({"sub": "root", "esker_admin": True})
    server.append([1], key="eu/1")
    server.append([2], key="us/1")
    return server


def grant(esker, subject, *rights, tenant="acme", **narrowed):
    esker.do("PUT", f"/v1/tenants/{tenant}/roles/{subject}", {"grants": [{"rights": rights, **narrowed}]})
    return forge({"sub": subject})


def context(esker):
    trust = ssl.create_default_context(cafile=esker.trusted)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return trust


def plain(esker, token):
    sasl = {"sasl_mechanism": "PLAIN", "sasl_username": SHOP, "sasl_password": token}
    return {"security_protocol": "SASL_SSL", "ssl_ca_location": esker.trusted, **sasl}


def test_kafka_takes_a_token_by_either_mechanism_and_keeps_to_its_rights(esker):
    writer, reader = grant(esker, "w", "produce"), grant(esker, "r", "consume", namespace="shop", key_prefix="eu/")
    bearer = {"security_protocol": "SASL_SSL", "ssl_ca_location": esker.trusted, "sasl_mechanism": "OAUTHBEARER"}
    bearer["oauth_cb"] = lambda _: (writer, time.time() + 600, "w", {"namespace": SHOP})
    message = [{"key": b"eu/2", "value": b"3"}]
    assert produce(esker.kafka, "orders", message, **bearer) == [2]
    assert produce(esker.kafka, "orders", message, **plain(esker, reader)) == ["TOPIC_AUTHORIZATION_FAILED"]
    with consumer(esker.kafka, enable_auto_commit=False, **plain(esker, reader)) as client:
        client.subscribe(["orders"])
        assert [it.value() for it in poll(client, 2)] == [b"1", b"3"]
    with consumer(esker.kafka, **plain(esker, writer)) as client:
        client.subscribe(["orders"])
        assert client.poll(PATIENCE).error().name() == "GROUP_AUTHORIZATION_FAILED"

    settings = {"security_protocol": "SASL_SSL", "ssl_context": context(esker), "sasl_mechanism": "PLAIN"}
    client = kafka.KafkaProducer(
        bootstrap_servers=esker.kafka, sasl_plain_username=SHOP, sasl_plain_password=writer, **settings
    )
    assert client.send("orders", b"4").get(PATIENCE).offset == 3
    client.close()


def test_kafka_serves_no_stranger(esker):
    rival = admin(esker.kafka, **plain(esker, grant(esker, "rival", "admin", tenant="rival")))
    assert rival.list_topics(timeout=PATIENCE).topics == {}
    assert rival.list_topics("orders", PATIENCE).topics["orders"].error.name() == "TOPIC_AUTHORIZATION_FAILED"
    for refused in (
        rival.delete_topics(["orders"]),
        rival.describe_consumer_groups(["g"]),
        rival.delete_consumer_groups(["g"]),
    ):
        with pytest.raises(KafkaException, match="AUTHORIZATION_FAILED"):
            next(iter(refused.values())).result(PATIENCE)
    expired = admin(esker.kafka, **plain(esker, forge({"sub": "root", "esker_admin": True, "exp": 1})))
    with pytest.raises(KafkaException):
        expired.list_topics(timeout=1)
    # Every request that the server announces, except the three of the handshake.
    for key in set(range(50)) - {17, 18, 36}:
        client = Raw(esker.ports["kafka"])
        client.input.close()
        client.socket = context(esker).wrap_socket(client.socket, server_hostname="127.0.0.1")
        client.input = client.socket.makefile("rb")
        client.send(request(key, 4 if key == 1 else 2, bytes(40)))
        assert client.rest() == b""


def test_mqtt_keeps_a_device_to_its_keys_until_its_token_is_revoked(esker, mqtt):
    def opened(token, name="", transport="tcp"):
        client = mqtt(name, transport=transport)
        client.tls_set_context(context(esker))
        client.username_pw_set(SHOP, token)
        return client.open(esker.ports["mqtt"])

    assert opened(None).reason == "Bad user name or password"
    assert opened(grant(esker, "rival", "admin", tenant="rival")).reason == "Not authorized"
    device = opened(grant(esker, "d", "produce", "consume", namespace="shop", topic="orders", key_prefix="eu/"), "same")
    other = opened(grant(esker, "o", "produce"), "same", "websockets")
    for name in ("orders/us/2", "orders/eu/2"):
        other.say(name, b"", retain=False)
        other.say(name, b"kept", retain=True)
    assert device.listen("orders/#").heard(1) == [("orders/eu/2", b"kept")] and device.is_quiet()
    assert device.ask("publish", "orders/us/2", b"", 1) == "Not authorized"
    assert other.ask("subscribe", "orders/#") == device.ask("subscribe", "invoices/#") == ["Not authorized"]
    esker.do("DELETE", "/v1/tokens/d")
    assert device.ended.get(timeout=PATIENCE) == "Not authorized"


def test_amqp_keeps_to_rights_and_quotas(esker):
    def opened(token):
        secure = {"ssl_options": pika.SSLOptions(context(esker), "127.0.0.1"), "virtual_host": SHOP}
        return amqp(esker.ports["amqp"], credentials=pika.PlainCredentials("any", token), **secure)

    for token, code in [("wrong", "403"), (grant(esker, "rival", "admin", tenant="rival"), "530")]:
        with pytest.raises(AMQPConnectionError, match=code):
            opened(token)
    writer, reader = opened(grant(esker, "w", "produce")), opened(grant(esker, "r", "consume"))
    writer.channel().queue_declare("orders")
    assert get(reader.channel(), "orders")[2] == b"1"
    for connection, mistake in [
        (writer, lambda it: it.basic_get("orders")),
        (writer, lambda it: it.queue_purge("orders")),
        (writer, lambda it: it.queue_delete("orders")),
        (reader, lambda it: it.confirm_delivery() or it.basic_publish("", "orders", b"")),
    ]:
        with pytest.raises(ChannelClosedByBroker, match="403"):
            mistake(connection.channel())
    reader.channel().queue_declare("", exclusive=True)
    esker.do("PATCH", "/v1/tenants/acme", {"quotas": {"connections": 2}})
    with pytest.raises(AMQPConnectionError, match="530"):
        opened(forge({"sub": "w"}))
    reader.close()
    until(lambda: esker.do("GET", f"/v1/topics/{SHOP}")["topics"] == ["orders"])
