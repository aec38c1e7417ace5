"""Certificates, and servers that use them."""

import contextlib
import datetime
import http.server
import ipaddress
import itertools
import os
import socket
import subprocess
import threading
import time
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
# Below those of a local cluster.
PORTS = itertools.cycle(range(10_000 + 500 * WORKER, 10_500 + 500 * WORKER))


class Authority:
    def __init__(self, directory, name):
        self.directory, self.key, self.file = directory, ec.generate_private_key(ec.SECP256R1()), directory / name
        self.name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        self.file.write_bytes(self.sign(self.name, self.key, x509.BasicConstraints(ca=True, path_length=None)))

    def sign(self, subject, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self.name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, name, host="127.0.0.1", common_name=None):
        """Writes a certificate and its key, and gives their paths."""
        key, files = (
            ec.generate_private_key(ec.SECP256R1()),
            [self.directory / f"{name}.{end}" for end in ("crt", "key")],
        )
        # etcd's JSON gateway refuses a client certificate that has a common name.
        parts = {NameOID.ORGANIZATION_NAME: name, NameOID.COMMON_NAME: common_name}
        subject = x509.Name([x509.NameAttribute(kind, value) for kind, value in parts.items() if value])
        hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        files[0].write_bytes(self.sign(subject, key, hosts, uses))
        files[1].write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return files


def pair(prefix, files):
    return [f"{prefix}-cert", files[0], f"{prefix}-key", files[1]]


def free_port():
    """One that neither the kernel nor another worker hands out before its server has started, or started again."""
    for port in PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@contextlib.contextmanager
def running(*command, **settings):
    with subprocess.Popen(command, text=True, **settings) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def web_server(answer):
    """Gives its URL. `answer` gets a request's path and body, and gives a status and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            status, body = answer(self.path, self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(status)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = respond

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def s3_server(directory, *buckets):
    """Gives the variables with which Esker reaches it."""
    for bucket in buckets:
        (directory / "s3" / bucket).mkdir(parents=True)
    address, word = f"127.0.0.1:{free_port()}", "esker-test"
    own = {"MINIO_ROOT_USER": word, "MINIO_ROOT_PASSWORD": word, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    own |= {"HOME": str(directory), "PATH": os.environ["PATH"]}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with running("minio", "server", directory / "s3", "--address", address, env=own, **quiet):
        until(lambda: curl("--fail", f"http://{address}/minio/health/cluster").returncode == 0)
        keys = {"AWS_ACCESS_KEY_ID": word, "AWS_SECRET_ACCESS_KEY": word, "AWS_EC2_METADATA_DISABLED": "true"}
        yield {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1", **keys}


@contextlib.contextmanager
def local_cluster(*flags):
    """Separate processes, with etcd and an S3 server. Gives the pid and the URL of each of its two brokers."""
    binary = Path(os.environ["ESKER_BINARY"])
    command = [binary.with_name("examples") / "local-cluster", "--binary", binary, "--", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as cluster:
        try:
            rows = [cluster.stdout.readline().split() for _ in range(6)]
            yield [(int(pid), url) for name, _, pid, url, _ in rows if name.startswith("broker")]
        finally:
            cluster.terminate()


def serve(directory, *flags, port=0):
    return [os.environ["ESKER_BINARY"], "serve", "--data-dir", directory, "--listen", f"127.0.0.1:{port}", *flags]


def next_url(process):
    return process.stdout.readline().split()[-1]


def curl(*arguments):
    command = ["curl", "--silent", "--show-error", "--noproxy", "*", "--max-time", "30", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.1)
