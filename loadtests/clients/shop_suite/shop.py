"""An application that uses most of Esker at once, each part with the least rights that it needs."""

import itertools
import random
import threading
import time

from protocol_suite.rig import consumer
from security_suite.guarded import forge

from .premises import ADMIN, Caller

T = "/v1/topics/acme/shop"
PACKING, BIG = f"{T}/orders/subscriptions/packing", "/v1/functions/acme/shop/big"
ROLES = {
    "till": [{"rights": ["produce"], "topic": "orders"}, {"rights": ["consume"], "topic": "orders"}],
    "packer": [
        {"rights": ["consume"], "topic": "orders", "subscription": "packing"},
        {"rights": ["produce"], "topic": "parcels"},
    ],
    "mailer": [{"rights": ["consume"], "topic": "orders"}],
    "engineer": [{"rights": ["admin"]}],
}


def is_poison(order):
    return order["total"] == 13


class Shop:
    def __init__(self, site):
        self.site, self.is_closing, self.is_over = site, threading.Event(), threading.Event()
        # Each order that was acknowledged, by its id.
        self.acknowledged, self.mailed, self.erased, self.ids = {}, set(), [], itertools.count()
        ops = self.ops = self.caller("ops")
        ops.do("PUT", "/v1/tenants/acme", {})
        for subject, grants in ROLES.items():
            ops.do(
                "PUT", f"/v1/tenants/acme/roles/{subject}", {"grants": [it | {"namespace": "shop"} for it in grants]}
            )
        ops.do(
            "PUT",
            "/v1/links/west",
            {"url": site.west.url, "token": ADMIN, "ca_certificate": site.authority.file.read_text()},
        )
        ops.do("PUT", "/v1/namespaces/acme/shop", {"replicate_to": ["west"]})
        ops.do("PUT", f"{T}/orders", {"key_versions": True, "partitions": 3})
        ops.do(
            "PUT", PACKING, {"type": "key_shared", "ack_timeout": "5s", "consumer_timeout": "5s", "max_deliveries": 4}
        )
        self.caller("engineer").do(
            "PUT", BIG, {"sql": "select * from orders where total > 50", "output": "big", "from": "earliest"}
        )
        # A topic that keeps only what a second function has yet to read.
        ops.do("PUT", "/v1/topics/acme/web/clicks", {"retention": {"acknowledged": True}})
        counting = "select count(*) as n from clicks group by date_bin(interval '10 seconds', _publish_time)"
        ops.do("PUT", "/v1/functions/acme/web/rate", {"sql": counting, "output": "rate", "idle_timeout": "1m"})

    def caller(self, subject):
        urls = random.sample(self.site.urls, 2)
        return Caller(urls, self.site.authority, ADMIN if subject == "ops" else forge({"sub": subject}))

    def sell(self, seed):
        """Tills race for the same customers."""
        till, chance, versions = self.caller("till"), random.Random(seed), {}
        while not self.is_closing.wait(0.1):
            key, order = f"c{chance.randrange(40)}", {"id": next(self.ids), "total": chance.randrange(100)}
            record = {"key": key, "value": order, "expected_version": versions.get(key, 0)}
            while (answer := self.append(till, record)).status_code == 409:
                record["expected_version"] = answer.json()["error"]["details"]["current_version"]
            assert answer.ok, answer.text
            versions[key] = answer.json()["key_versions"][0]
            assert versions[key] == record["expected_version"] + 1
            self.acknowledged[order["id"]] = [order["id"], key, versions[key], order["total"]]

    def append(self, till, record):
        attempt = {"idempotency-key": f"{record['value']['id']}-{record['expected_version']}"}
        return till.ask("POST", f"{T}/orders/records", {"records": [record]}, **attempt)

    def browse(self):
        visitor, self.clicks = self.caller("ops"), 0
        while not self.is_closing.wait(0.2):
            clicks = {
                "records": [{"value": {"page": "x" * 200}}] * 20,
                "producer": {"name": "web", "sequence": self.clicks},
            }
            visitor.do("POST", "/v1/topics/acme/web/clicks/records", clicks)
            self.clicks += 20

    def pack(self, name):
        packer = self.caller("packer")
        while not self.is_over.wait(0.1):
            self.pack_once(packer, name)

    def pack_once(self, packer, name):
        """Makes a parcel of each order, exactly once."""
        got = packer.do("POST", f"{PACKING}/receive", {"consumer": name, "wait": "1s"})["records"]
        good, blocked = [], set()
        for record in got:
            blocked |= {record["key"]} if is_poison(record["value"]) else set()
            good += [] if record["key"] in blocked else [record]
        if good:
            transaction = packer.do("POST", "/v1/transactions", {"timeout": "20s"})["id"]
            parcels = [{"key": it["key"], "value": it["value"] | {"version": it["key_version"]}} for it in good]
            steps = [
                (f"{PACKING}/ack", {"ack_ids": [it["ack_id"] for it in good]}),
                (f"{T}/parcels/records", {"records": parcels}),
            ]
            answers = (
                packer.ask("POST", f"{path}?transaction={transaction}", body, **{"idempotency-key": "1"})
                for path, body in steps
            )
            ended = packer.ask(
                "POST", f"/v1/transactions/{transaction}/{'commit' if all(it.ok for it in answers) else 'abort'}"
            )
            assert ended.status_code in (200, 409), ended.text
        if bad := [it["ack_id"] for it in got if is_poison(it["value"])]:
            packer.do("POST", f"{PACKING}/nack", {"ack_ids": bad, "reason": "unlucky"})

    def mail(self):
        login = {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN", "sasl_username": "acme/shop"}
        login |= {
            "sasl_password": forge({"sub": "mailer"}),
            "ssl_ca_location": str(self.site.authority.file),
        }
        servers = ",".join(f"127.0.0.1:{port}" for port in self.site.kafka_ports.values())
        with consumer(servers, "mail", session_timeout_ms=10_000, **login) as client:
            client.subscribe(["orders"])
            while not self.is_over.is_set():
                messages = [it for it in client.consume(500, 0.5) if not it.error()]
                self.mailed.update((it.partition(), it.offset(), it.value()) for it in messages)
                time.sleep(0.1)
