"""Producers that go on while nodes come and go, and the check that the cluster has just what it acknowledged."""

import contextlib
import itertools
import json
import threading
import time

import requests
from security_suite.rig import until

TOPICS, BATCH = 6, 20


class ThroughName(requests.adapters.HTTPAdapter):
    """Checks a certificate against the load balancer's name, whichever broker is asked."""

    def __init__(self, name):
        self.name = name
        super().__init__()

    def init_poolmanager(self, *arguments, **settings):
        super().init_poolmanager(*arguments, **settings, server_hostname=self.name)


class Load:
    def __init__(self, brokers, token, authority, name):
        """`brokers` is a list of URLs that changes, like a load balancer's."""
        self.brokers, self.name, self.turns = brokers, name, itertools.count()
        self.settings = {"headers": {"authorization": f"Bearer {token}"}, "verify": str(authority), "timeout": 30}
        self.acknowledged, self.refusals, self.stopping = [0] * TOPICS, [], threading.Event()
        self.threads = [threading.Thread(target=self.produce, args=[topic], daemon=True) for topic in range(TOPICS)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()

    def ask(self, method, path, **more):
        brokers = list(self.brokers)
        url = f"{brokers[next(self.turns) % len(brokers)]}/v1/{path}"
        with requests.Session() as session:
            session.mount("https://", ThroughName(self.name))
            return session.request(method, url, **self.settings, **more)

    def produce(self, topic):
        while not self.stopping.is_set():
            first = self.acknowledged[topic]
            records = [{"value": number} for number in range(first, first + BATCH)]
            body = {"records": records, "producer": {"name": "p", "sequence": first}}
            with contextlib.suppress(requests.RequestException):
                answer = self.ask("POST", f"topics/public/default/t{topic}/records", json=body)
                if answer.ok:
                    self.acknowledged[topic] += BATCH
                elif not answer.json()["error"]["retryable"]:
                    self.refusals.append(answer.text)
            time.sleep(0.2)

    def goes_on(self):
        before = list(self.acknowledged)
        until(lambda: self.refusals or all(now > then for now, then in zip(self.acknowledged, before, strict=True)))
        assert not self.refusals

    def node_at(self, host):
        cluster = self.ask("GET", "cluster").json()
        return next((node for node in cluster["nodes"] if node["address"] == f"{host}:7070"), None)

    def check(self):
        self.goes_on()
        self.stopping.set()
        for topic, thread in enumerate(self.threads):
            thread.join()
            page = self.ask("GET", f"topics/public/default/t{topic}/records?limit=100000")
            values = [record["value"] for record in json.loads(page.text)["records"]]
            # The last request may have been stored without an answer.
            assert values == list(range(len(values))) and len(values) - self.acknowledged[topic] in (0, BATCH)
        print(f"{sum(self.acknowledged)} acknowledged records were read back")
