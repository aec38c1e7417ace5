"""Three nodes with mutual TLS and tokens, on an etcd that wants a certificate and a password."""

import contextlib
import json
import socket
import ssl
import subprocess

import pytest
import requests

from .guarded import SECRET, forge
from .rig import Authority, free_port, next_url, pair, running, s3_server, serve, until

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
ROOT, APP = ({"authorization": f"Bearer {forge(it)}"} for it in ({"sub": "r", "esker_admin": True}, {"sub": "app"}))


class Cluster:
    def __init__(self, directory, authority, stack):
        self.directory, self.authority, self.stack = directory, authority, stack
        self.etcd_port, self.etcd_peer_port, self.etcd_client = free_port(), free_port(), authority.issue("client")
        self.etcd_files, self.credentials = authority.issue("etcd"), directory / "credentials"
        (directory / "secret").write_bytes(SECRET)
        self.environment = stack.enter_context(s3_server(directory, "esker", "acme"))
        self.start_etcd()
        until(lambda: self.etcdctl("user", "add", "root:root-word"))
        for words in [
            "user grant-role root root",
            "user add esker:first:word",
            "role add esker",
            "role grant-permission esker --prefix readwrite /esker/default/",
            "user grant-role esker esker",
            "auth enable",
        ]:
            assert self.etcdctl(*words.split()), words
        self.credentials.write_text("\ufeffesker:first:word\r\n")

    def start_etcd(self):
        clients, peers = f"https://127.0.0.1:{self.etcd_port}", f"http://127.0.0.1:{self.etcd_peer_port}"
        flags = ["--data-dir", self.directory / "etcd", "--initial-cluster", f"default={peers}", "--bcrypt-cost", "4"]
        flags += ["--listen-client-urls", clients, "--advertise-client-urls", clients]
        flags += ["--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers]
        flags += ["--cert-file", self.etcd_files[0], "--key-file", self.etcd_files[1]]
        flags += ["--client-cert-auth", "--trusted-ca-file", self.authority.file]
        self.etcd = self.stack.enter_context(running("etcd", *flags, **QUIET))

    def etcd_command(self, *words):
        flags = ["--endpoints", f"https://127.0.0.1:{self.etcd_port}", "--cacert", self.authority.file]
        flags += ["--cert", self.etcd_client[0], "--key", self.etcd_client[1]]
        return ["etcdctl", *flags, *words]

    def etcdctl(self, *words):
        return subprocess.run(self.etcd_command(*words), check=False, **QUIET).returncode == 0

    def start(self, name, *more, port=0, internal_port=0):
        flags = ["--metadata", f"etcd://127.0.0.1:{self.etcd_port}", "--bucket", "s3://esker/tls", "--shards", "3"]
        flags += ["--etcd-ca", self.authority.file, *pair("--etcd", self.etcd_client)]
        flags += ["--etcd-credentials-file", self.credentials, "--internal-listen", f"127.0.0.1:{internal_port}"]
        flags += ["--internal-tls-ca", self.authority.file, *pair("--internal-tls", self.authority.issue(name))]
        flags += ["--auth-secret-file", self.directory / "secret"]
        log = self.stack.enter_context((self.directory / f"{name}.log").open("a"))
        command = serve(self.directory / name, *flags, *more, port=port)
        return self.stack.enter_context(running(*command, env=self.environment, stdout=subprocess.PIPE, stderr=log))


@pytest.fixture
def cluster(tmp_path, authority):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path, authority, stack)


def append_everywhere(url, value):
    for topic in range(8):
        body = {"records": [{"value": value}], "producer": {"name": "p", "sequence": value}}
        until(lambda: requests.post(f"{url}/v1/topics/public/default/t{topic}/records", json=body, headers=APP).ok)  # noqa: B023


def greeting(address, authority, files):
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(authority.file)
    if files:
        trust.load_cert_chain(*files)
    host, port = address.split(":")
    with trust.wrap_socket(socket.create_connection((host, port), 30), server_hostname=host) as connection:
        return connection.recv(4)


def test_records_outlive_a_node_a_new_password_and_a_restart_of_etcd(cluster, authority, tmp_path):
    nodes = [cluster.start(name) for name in "abc"]
    first, second, third = (next_url(node) for node in nodes)
    role = f"{second}/v1/tenants/public/roles/app"
    until(lambda: requests.put(role, json={"grants": [{"rights": ["produce", "consume"]}]}, headers=ROOT).ok)
    append_everywhere(first, 0)

    address = requests.get(f"{first}/v1/cluster", headers=ROOT).json()["nodes"][0]["address"]
    assert greeting(address, authority, authority.issue("node")) == b"ESKR"
    for files in (None, Authority(tmp_path, "stranger").issue("foreign")):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            greeting(address, authority, files)

    for words in ("user add next:second-word", "user grant-role next esker", "user delete esker"):
        assert cluster.etcdctl("--user", "root:root-word", *words.split())
    cluster.credentials.write_text("next:second-word\n")
    cluster.etcd.kill()
    cluster.etcd.wait()
    cluster.start_etcd()
    nodes[0].kill()
    append_everywhere(second, 1)
    for topic in range(8):
        page = requests.get(f"{second}/v1/topics/public/default/t{topic}/records?from=earliest", headers=APP)
        assert [record["value"] for record in json.loads(page.text)["records"]] == [0, 1]

    until(lambda: requests.delete(role, headers=ROOT).status_code in (204, 404))
    until(lambda: requests.get(f"{third}/v1/topics/public/default/t0", headers=APP).status_code == 403)


def test_a_wrong_password_is_reported_without_being_repeated(cluster, tmp_path):
    cluster.credentials.write_text("esker:mistaken-word")
    cluster.start("a")
    until(lambda: "authentication failed" in (tmp_path / "a.log").read_text())
    assert "mistaken-word" not in (tmp_path / "a.log").read_text()


def test_a_tenant_keeps_to_its_own_bookie_and_bucket(cluster, tmp_path):
    nodes = [cluster.start(name) for name in "abc"] + [cluster.start("own", "--roles", "bookie", "--pools", "acme")]
    url, *_ = (next_url(node) for node in nodes)
    call = lambda method, path, body=None: requests.request(method, f"{url}/v1/{path}", json=body, headers=ROOT)
    until(lambda: call("PUT", "cluster/pools/acme", {"write_quorum": 1, "ack_quorum": 1}).ok)
    missing = call("PUT", "tenants/acme", {"bucket": "s3://missing/x"})
    assert missing.status_code == 400 and "missing" in missing.text
    until(lambda: call("PUT", "tenants/acme", {"pool": "acme", "bucket": "s3://acme/x"}).ok)

    topic, value = "topics/acme/shop/orders", "seen by acme's bookie alone"
    until(lambda: call("POST", f"{topic}/records", {"records": [{"value": value}]}).ok)
    holders = {
        file.parts[len(tmp_path.parts)] for file in tmp_path.glob("*/journal/*") if value.encode() in file.read_bytes()
    }
    assert holders == {"own"}

    assert call("POST", f"{topic}/offload").ok
    (file,) = call("GET", f"{topic}/files").json()["files"]
    assert (tmp_path / "s3" / file["url"].removeprefix("s3://")).exists() and file["url"].startswith("s3://acme/x/")
    nodes[3].kill()
    assert [record["value"] for record in call("GET", f"{topic}/records").json()["records"]] == [value]
