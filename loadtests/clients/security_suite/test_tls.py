"""TLS on the clients' listeners."""

import json
import os
import ssl
import subprocess
from types import SimpleNamespace

import pulsar
import pytest
from cryptography.hazmat.primitives import serialization
from websockets.sync.client import connect

from .rig import PEM, Authority, curl, next_url, pair, running, serve, until

T = "/v1/topics/public/default/t"


@pytest.fixture
def esker(tmp_path, authority):
    files, log = authority.issue("server"), tmp_path / "log"
    command = serve(tmp_path / "data", "--pulsar-listen", "127.0.0.1:0", *pair("--tls", files))
    with log.open("w") as errors, running(*command, stdout=subprocess.PIPE, stderr=errors) as process:
        yield SimpleNamespace(url=next_url(process), pulsar_url=next_url(process), files=files, log=log)


def websocket(esker, authority):
    trust = ssl.create_default_context(cafile=authority.file)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return connect(f"{esker.url.replace('https', 'wss')}{T}/ws", ssl=trust, proxy=None)


def test_curl_and_the_cli_work_if_they_trust_the_authority(esker, authority, tmp_path):
    lines = tmp_path / "lines"
    lines.write_text("".join(f'"{number:01000}"\n' for number in range(5000)))
    body = ["-H", "content-type: application/x-ndjson", "--data-binary", f"@{lines}"]
    assert json.loads(curl("--cacert", authority.file, *body, f"{esker.url}{T}/records").stdout)["count"] == 5000

    def read(trusted):
        command = [os.environ["ESKER_BINARY"], "read", "t", "--url", esker.url]
        environment = os.environ | {"SSL_CERT_FILE": str(trusted)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    assert read(authority.file).stdout == lines.read_text()
    assert "invalid peer certificate" in read(Authority(tmp_path, "stranger").file).stderr
    assert "use https://" in curl(esker.url.replace("https", "http")).stdout


@pytest.mark.parametrize("way", ["pulsar_url", "url"])
def test_the_official_pulsar_client_works(esker, authority, way):
    client = pulsar.Client(
        getattr(esker, way),
        tls_trust_certs_file_path=str(authority.file),
        logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error),
    )
    consumer, producer = client.subscribe("t", "s"), client.create_producer("t")
    values = [os.urandom(size) for size in (1, 16_384, 4_000_000, 70_000)]
    for value in values:
        producer.send(value)
    assert [consumer.receive(30_000).data() for _ in values] == values
    client.close()


def test_a_new_certificate_is_taken_up_a_broken_one_is_not_and_connections_stay(esker, authority, tmp_path):
    def is_signed_by(signer):
        return curl("--cacert", signer.file, "--fail", f"{esker.url}/healthz").returncode == 0

    with websocket(esker, authority) as socket:
        esker.files[0].write_text("half written")
        until(lambda: "the earlier ones stay" in esker.log.read_text())
        assert is_signed_by(authority)

        successor = Authority(tmp_path, "successor")
        successor.issue("server")
        until(lambda: is_signed_by(successor))
        assert not is_signed_by(authority)
        socket.send(json.dumps({"type": "append", "id": 1, "records": [{"value": 1}]}))
        assert json.loads(socket.recv(30))["count"] == 1


def test_one_file_as_windows_saves_it_may_hold_both(authority, tmp_path):
    both = tmp_path / "both.pem"
    sections = [f"\ufeff{file.read_text()}\n" for file in authority.issue("server")]
    both.write_text("".join(sections).replace("\n", " \r\n  "))
    with running(*serve(tmp_path / "data", *pair("--tls", [both, both])), stdout=subprocess.PIPE) as process:
        assert curl("--cacert", authority.file, "--fail", f"{next_url(process)}/healthz").returncode == 0


def test_unusable_files_are_named_with_the_cause_and_never_quoted(authority, tmp_path):
    (chain, key), (_, other_key), bad = authority.issue("server"), authority.issue("other"), tmp_path / "bad"
    locked = authority.key.private_bytes(
        PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"phrase")
    )
    for flags, contents, cause in [
        (["--tls-cert", chain], b"", "are needed together"),
        (pair("--tls", [key, chain]), b"", "server.key holds no certificate"),
        (pair("--tls", [chain, other_key]), b"", "other.key is not the key of"),
        (pair("--tls", [chain, tmp_path / "missing"]), b"", "missing cannot be read"),
        (pair("--tls", [chain, bad]), locked, "bad is protected by a passphrase"),
        (pair("--tls", [chain, bad]), key.read_bytes().replace(b"\n", b""), "bad holds no whole key"),
        (pair("--tls", [bad, key]), chain.read_bytes()[:200], "bad is cut short"),
        (pair("--tls", [bad, key]), chain.read_text().encode("utf-16"), "bad is UTF-16"),
        (pair("--tls", [bad, key]), bytes(2 << 20), "bad is over 1 MiB"),
    ]:
        bad.write_bytes(contents)
        ended = subprocess.run(
            serve(tmp_path / "data", *flags), capture_output=True, text=True, check=False, timeout=30
        )
        assert ended.returncode == 1 and cause in ended.stderr, ended.stderr
        assert key.read_text().splitlines()[1] not in ended.stderr
