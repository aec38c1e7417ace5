"""Every route is tried with no token, an expired one and another tenant's. A new one that does not refuse fails here."""

import time

import pulsar
import pytest

from .guarded import T, forge

PUBLIC = {"/", "/healthz", "/readyz", "/openapi.json", "/console/main.js"}
FOR_ANY_TOKEN = {"/v1/tenants", "/v1/tickets", "/v1/transactions"}
NAMES = {"tenant": "acme", "namespace": "shop", "topic": "orders", "name": "s", "key": "k", "subject": "root"}
UPGRADE = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
UPGRADE |= {"sec-websocket-key": "AAAAAAAAAAAAAAAAAAAAAA=="}
# What makes a request valid, so that nothing but rights can refuse it. By the path's end.
QUERIES = {"keys": "?key=k", "{topic}/ws": "?from=earliest"}
BODIES = {
    "records": {"records": [{"value": 2}]},
    "schema": {"type": "string"},
    "receive": {"consumer": "c"},
    "ack": {"offsets": [0]},
    "nack": {"ack_ids": []},
    "extend": {"ack_ids": [], "by": "1s"},
    "seek": {"to": "latest"},
    "skip": {"records": 1},
    "sql": {"query": "select * from acme.shop.orders"},
    "roles/{subject}": {"grants": [{"rights": ["admin"]}]},
    "home": {"cluster": "default", "force": True},
    "links/{cluster}": {"url": "http://127.0.0.1", "paused": True},
    "connectors/{tenant}/{namespace}/{name}": {"type": "files_sink", "url": "file:///nowhere", "topic": "orders"},
    "pools/{id}": {"write_quorum": 1, "ack_quorum": 1},
}
# The adapter's own tests walk all of Pulsar's routes. These show that they lie behind the same check of tokens.
P = "persistent/acme/shop/orders"
PULSARS = [("GET", f"/admin/v2/{P}/stats", None), ("GET", f"/ws/v2/reader/{P}", None)]
PULSARS += [("POST", f"/topics/{P}", {"messages": [{"payload": "2"}]})]


def by_end(table, path):
    return next((value for end, value in table.items() if path.endswith(f"/{end}")), None)


def test_no_route_serves_a_stranger(guarded):
    guarded.do(guarded.admin, "PUT", f"{T}/subscriptions/s", {})
    foreign = guarded.grant("rival", {"rights": ["admin"]}, tenant="rival")
    expired = forge({"sub": "root", "esker_admin": True, "exp": int(time.time()) - 1})
    routes, transaction = list(PULSARS), guarded.do(guarded.admin, "POST", "/v1/transactions")["id"]
    names = NAMES | {"id": "0" * 15 + "1", "consumer": "c", "file": "main.js", "cluster": "west"}
    for pattern, operations in guarded.do(None, "GET", "/openapi.json")["paths"].items():
        path = pattern.format(transaction=transaction, **names) + (by_end(QUERIES, pattern) or "")
        routes += [
            (it.upper(), path, None if it in ("get", "delete") else by_end(BODIES, pattern)) for it in operations
        ]
    assert len(routes) > 70

    wrong = []
    for method, path, body in routes:
        answers = [
            guarded.ask(token, method, path, body, **(UPGRADE if "/ws" in path else {}))
            for token in (None, expired, foreign)
        ]
        # Rights are checked for each item of a shipment, which the replication suite tries. This one is empty.
        refused = 404 if transaction in path else 400 if path == "/v1/replication" else 403
        expected = [200] * 3 if path in PUBLIC else [401, 401, 200 if path in FOR_ANY_TOKEN else refused]
        if [answer.status_code for answer in answers] != expected:
            wrong.append(f"{method} {path} {answers} {answers[2].text}")
    assert not wrong, "\n".join(wrong)
    assert guarded.do(guarded.admin, "GET", f"{T}/subscriptions/s")["backlog"] == 1


def test_no_endpoint_of_the_iceberg_catalog_serves_a_stranger(guarded):
    foreign, expired = guarded.grant("rival", {"rights": ["admin"]}, tenant="rival"), forge({"sub": "root", "exp": 1})
    for endpoint in guarded.do(guarded.admin, "GET", "/iceberg/v1/config")["endpoints"]:
        method, pattern = endpoint.replace("/{prefix}", "").split()
        path = "/iceberg" + pattern.format(namespace="acme%1Fshop", table="orders")
        answers = [guarded.ask(token, method, path) for token in (guarded.admin, None, expired, foreign)]
        assert answers[0].ok and [answer.status_code for answer in answers[1:3]] == [401, 401], endpoint
        is_empty_listing = "{" not in pattern and "acme" not in answers[3].text
        assert answers[3].status_code in (403, 404) or is_empty_listing, endpoint


def test_no_use_of_pulsars_protocol_serves_a_stranger(guarded):
    topic = "persistent://acme/shop/orders"
    uses = [
        lambda client: client.get_topic_partitions(topic),
        lambda client: client.create_producer(topic),
        lambda client: client.subscribe(topic, "s"),
        lambda client: client.create_reader(topic, pulsar.MessageId.earliest),
    ]
    # The first command must be Connect, so one use stands for all.
    for token in (None, forge({"sub": "root", "esker_admin": True, "exp": 1})):
        with pytest.raises(pulsar.PulsarException):
            uses[0](guarded.pulsar(token))
    foreign = guarded.pulsar(guarded.grant("rival", {"rights": ["admin"]}, tenant="rival"))
    # This one gets past the lookups.
    analyst = guarded.pulsar(guarded.grant("analyst", {"rights": ["query"]}))
    for client, refused in [(foreign, uses), (analyst, uses[1:])]:
        for use in refused:
            with pytest.raises(pulsar.AuthorizationError):
                use(client)
    assert uses[0](analyst) == [topic]
