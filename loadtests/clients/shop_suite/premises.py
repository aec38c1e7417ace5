"""Where the shop runs: a secured cluster of five processes, and a second region. And what can go wrong there."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import boto3
import requests
from replication_suite.region import Region
from security_suite.guarded import forge
from security_suite.rig import free_port, next_url, pair
from security_suite.test_cluster import Cluster

ADMIN = forge({"sub": "ops", "esker_admin": True})
BROKERS, BOOKIES = ["broker-1", "broker-2"], ["bookie-1", "bookie-2", "bookie-3"]
# These are only ever frozen, so that a leak would show in them.
LASTING = [BROKERS[0], BOOKIES[0]]
HURRIED = ["--segment-size", "1MiB", "--segment-age", "5s", "--merge-after", "20s", "--replaced-file-grace", "20s"]


class Site(Cluster):
    def __init__(self, directory, authority, stack):
        super().__init__(directory, authority, stack)
        self.ports = {name: free_port() for name in [*BROKERS, *BOOKIES]}
        # A wiped bookie is forgotten once another has its address.
        self.internal_ports = {name: free_port() for name in self.ports}
        self.kafka_ports, self.nodes = {name: free_port() for name in BROKERS}, {}
        self.secured = [
            *map(str, pair("--tls", authority.issue("clients"))),
            "--auth-secret-file",
            directory / "secret",
        ]
        self.urls = [f"https://127.0.0.1:{self.ports[name]}" for name in BROKERS]
        self.launch(*BOOKIES, *BROKERS)
        self.west = Region("west", directory, [*self.secured, *HURRIED])
        self.west.start()
        stack.callback(lambda: self.west.kill())
        variables = self.environment
        keys = {f"aws_{name}": variables[f"AWS_{name.upper()}"] for name in ("access_key_id", "secret_access_key")}
        self.s3 = boto3.client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"], region_name="us-east-1", **keys)

    def launch(self, *names):
        for name in names:
            flags = ["--roles", name[:-2], "--zone", name[-1], *self.secured[:4], *HURRIED, "--memory", "128MiB"]
            flags += ["--kafka-listen", f"127.0.0.1:{self.kafka_ports[name]}"] if name in BROKERS else []
            ports = {"port": self.ports[name], "internal_port": self.internal_ports[name]}
            self.nodes[name] = self.start(name, *flags, "--cache-size", "16MiB", **ports)
        for name in names:
            assert next_url(self.nodes[name]).startswith("https")

    def restart(self, name, how=signal.SIGKILL, wipes=False):
        self.nodes[name].send_signal(how)
        self.nodes[name].wait(60)
        if wipes:
            shutil.rmtree(self.directory / name)
        time.sleep(1)
        self.launch(name)

    def faults(self, chance):
        """By name. Each is over when it returns."""

        def freeze(pid):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(chance.uniform(1, 8))
            os.kill(pid, signal.SIGCONT)

        def lose_west():
            self.west.kill()
            time.sleep(3)
            self.west.start()

        bucket = int(subprocess.check_output(["pgrep", "-f", f"minio server {self.directory}/"]))
        return {
            "kill a broker": lambda: self.restart(BROKERS[1]),
            "stop a broker": lambda: self.restart(BROKERS[1], signal.SIGTERM),
            "kill a bookie": lambda: self.restart(chance.choice(BOOKIES[1:])),
            "wipe a bookie": lambda: self.restart(BOOKIES[2], wipes=True),
            "freeze a node": lambda: freeze(chance.choice(list(self.nodes.values())).pid),
            "freeze etcd": lambda: freeze(self.etcd.pid),
            "freeze the bucket": lambda: freeze(bucket),
            "kill the other region": lose_west,
        }

    def objects(self):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket="esker")
        return [it["Key"] for page in pages for it in page.get("Contents", [])]

    def levels(self):
        """What must not grow with time."""
        found = {}
        for name in LASTING:
            process = Path(f"/proc/{self.nodes[name].pid}")
            anonymous = (process / "status").read_text().split("RssAnon:")[1].split()[0]
            found |= {f"{name} MiB": int(anonymous) >> 10, f"{name} files": len(os.listdir(process / "fd"))}
        journal = subprocess.run(
            ["du", "-sm", self.directory / BOOKIES[0] / "journal"], capture_output=True, check=False
        )
        stored = subprocess.check_output(self.etcd_command("--user", "root:root-word", "get", "--prefix", "/esker/"))
        objects = [key.split("/")[1] for key in self.objects()]
        found |= {"journal MiB": int(journal.stdout.split()[0]), "etcd KiB": len(stored) >> 10}
        return found | {
            f"{folder} objects": objects.count(folder) for folder in ("topics", "shared", "shards", "staging")
        }


class Caller:
    """Sends again, to one broker after the other, until it has an answer that stands."""

    def __init__(self, urls, authority, token):
        self.urls, self.http = list(urls), requests.Session()
        self.http.trust_env, self.http.verify, self.http.headers["authorization"] = (
            False,
            authority.file,
            f"Bearer {token}",
        )

    def ask(self, method, path, body=None, **headers):
        deadline, answer = time.monotonic() + 180, None
        while time.monotonic() < deadline:
            with contextlib.suppress(requests.RequestException):
                answer = self.http.request(method, self.urls[0] + path, json=body, headers=headers, timeout=40)
                if answer.ok or not answer.json()["error"].get("retryable", answer.status_code == 503):
                    return answer
            self.urls.append(self.urls.pop(0))
            time.sleep(0.2)
        raise AssertionError(f"{method} {path} has no answer; the last was {answer is not None and answer.text}")

    def do(self, method, path, body=None):
        answer = self.ask(method, path, body)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def sql(self, query):
        return self.do("POST", "/v1/sql", {"query": query})["rows"]
