"""A standalone server as one cluster among several."""

import json
import os
import subprocess

import requests
from security_suite.rig import free_port, next_url, until

NAMESPACE = "/v1/namespaces/acme/shop"
T = "/v1/topics/acme/shop/orders"


class Region:
    """Keeps its address over restarts."""

    def __init__(self, name, directory, flags=(), host="127.0.0.1", launcher=()):
        self.name, self.data, self.bucket = name, directory / name, (directory / f"{name}-bucket").as_uri()
        self.log, self.flags, self.launcher = directory / f"{name}.log", flags, launcher
        self.host, self.port, self.http = host, free_port(), requests.Session()
        self.http.trust_env, self.process = False, None
        (directory / f"{name}-bucket").mkdir()

    def places(self):
        return ["--cluster", self.name, "--data-dir", self.data, "--bucket", self.bucket]

    def start(self):
        command = [*self.launcher, os.environ["ESKER_BINARY"], "serve", "--listen", f"{self.host}:{self.port}"]
        with self.log.open("a") as log:
            command += [*self.places(), *self.flags]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        self.url = next_url(self.process)

    def kill(self):
        self.process.kill()
        self.process.communicate()
        self.http.close()

    def restore(self):
        """Loses its disk, and comes back from its bucket."""
        if self.process:
            self.kill()
        self.data = self.data.with_name(f"{self.data.name}-again")
        subprocess.run([os.environ["ESKER_BINARY"], "restore", *self.places()], check=True, capture_output=True)
        self.start()

    def ask(self, method, path, body=None, **more):
        return self.http.request(method, self.url + path, json=body, timeout=60, **more)

    def do(self, method, path, body=None, **more):
        answer = self.ask(method, path, body, **more)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def refusal(self, method, path, body=None, **more):
        return self.ask(method, path, body, **more).json()["error"]

    def run(self, *arguments):
        command = [os.environ["ESKER_BINARY"], *arguments, "--url", self.url]
        return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT, timeout=60)

    def append(self, values, topic=T, **fields):
        return self.do("POST", f"{topic}/records", {"records": [{"value": value, **fields} for value in values]})

    def records(self, topic=T):
        answer = self.ask("GET", f"{topic}/records", headers={"accept": "application/x-ndjson"})
        assert answer.ok, answer.text
        return [json.loads(line) for line in answer.content.splitlines() if line]

    def values(self, topic=T):
        return [record["value"] for record in self.records(topic)]

    def replicate_to(self, *others, url=lambda other: other.url, **settings):
        for other in others:
            self.do("PUT", f"/v1/links/{other.name}", {"url": url(other), **settings})
        self.do("PUT", "/v1/tenants/acme", {})
        self.do("PUT", NAMESPACE, {"replicate_to": [other.name for other in others]})

    def link(self, other):
        return self.do("GET", f"/v1/links/{other.name}")

    def pause(self, other, paused=True):
        self.do("PATCH", f"/v1/links/{other.name}", {"paused": paused})
        # Answers once every shard follows the change.
        self.link(other)


def mesh(*regions):
    for region in regions:
        region.replicate_to(*(other for other in regions if other is not region))


def settle(*regions):
    """Twice, since what one region is sent puts its own links behind."""
    for region in regions * 2:
        until(lambda region=region: all(link["caught_up"] for link in region.do("GET", "/v1/links")["links"]))
