"""Which tokens count, and for how long."""

import hmac
import json
import subprocess
import time

import pulsar
import pytest
import requests
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from .guarded import SECRET, T, forge
from .rig import PEM, curl, next_url, pair, running, serve, until

ROOT = {"sub": "root", "esker_admin": True}


def test_only_a_sound_token_counts(guarded):
    assert guarded.ask(forge(ROOT), "GET", T).ok
    ticket = guarded.do(guarded.admin, "POST", "/v1/tickets")["ticket"]
    for token in [
        "nonsense",
        ticket,
        forge(ROOT, "none", lambda text: b""),
        forge(ROOT, sign=lambda text: hmac.digest(b"another", text, "sha256")),
        forge({"esker_admin": True}),
        forge(ROOT | {"nbf": int(time.time()) + 3600}),
        forge(ROOT | {"exp": "never"}),
        forge(ROOT | {"aud": "another service"}),
    ]:
        answer = guarded.ask(token, "GET", T)
        assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
        assert token not in answer.text

    assert guarded.ask(None, "GET", f"{T}/records?ticket={ticket}&from=earliest").json()["records"]
    old = forge({"aud": "esker-ticket", "exp": int(time.time()) - 2, "token": ROOT})
    for method, given in [("DELETE", ticket), ("GET", guarded.admin), ("GET", old)]:
        assert guarded.ask(None, method, f"{T}?ticket={given}").status_code == 401


def signer(algorithm):
    if algorithm == "RS256":
        key = rsa.generate_private_key(65537, 2048)
        return key, lambda text: key.sign(text, padding.PKCS1v15(), hashes.SHA256())
    if algorithm == "ES256":
        key = ec.generate_private_key(ec.SECP256R1())
        parts = lambda text: utils.decode_dss_signature(key.sign(text, ec.ECDSA(hashes.SHA256())))
        return key, lambda text: b"".join(part.to_bytes(32) for part in parts(text))
    key = ed25519.Ed25519PrivateKey.generate()
    return key, key.sign


@pytest.mark.parametrize("algorithm", ["RS256", "ES256", "EdDSA"])
def test_a_public_key_admits_its_own_tokens_for_this_audience(tmp_path, algorithm):
    (key, sign), file = signer(algorithm), tmp_path / "public.pem"
    public = key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    file.write_bytes("\ufeff".encode() + public.replace(b"\n", b"\r\n"))
    flags = ["--auth-public-key-file", file, "--auth-issuer", "us", "--auth-audience", "esker"]
    claims = ROOT | {"iss": "us", "aud": ["esker", "other"]}
    with running(*serve(tmp_path / "data", *flags), stdout=subprocess.PIPE) as process:
        url = f"{next_url(process)}/v1/cluster"
        for token, status in [
            (forge(claims, algorithm, sign), 200),
            (forge(claims, algorithm, signer(algorithm)[1]), 401),
            (forge(claims | {"iss": "them"}, algorithm, sign), 401),
            (forge(ROOT | {"iss": "us"}, algorithm, sign), 401),
            (forge(claims, "HS256", lambda text: hmac.digest(file.read_bytes(), text, "sha256")), 401),
        ]:
            assert requests.get(url, headers={"authorization": f"Bearer {token}"}).status_code == status


@pytest.mark.parametrize("end", ["expiry", "revocation", "loss of the right"])
def test_open_connections_end_with_their_access(guarded, end):
    token = guarded.grant("worker", {"rights": ["consume"]})
    if end == "expiry":
        token = guarded.token("worker", "--expires", "5s")
    ticket, base = guarded.do(token, "POST", "/v1/tickets")["ticket"], guarded.url.replace("http", "ws")
    client = guarded.pulsar(token)
    consumer = client.subscribe("persistent://acme/shop/orders", "p")
    stream = requests.get(
        f"{guarded.url}{T}/records?from=latest&follow=true&ticket={ticket}",
        headers={"accept": "text/event-stream"},
        stream=True,
        timeout=30,
    )
    assert stream.ok
    with (
        connect(f"{base}{T}/ws?from=latest&ticket={ticket}", proxy=None) as reading,
        connect(f"{base}{T}/ws?subscription=s&from=latest&ticket={ticket}", proxy=None) as consuming,
        connect(f"{base}/ws/v2/reader/persistent/acme/shop/orders?token={token}", proxy=None) as pulsars,
    ):
        if end == "revocation":
            guarded.do(guarded.admin, "DELETE", "/v1/tokens/worker")
        if end == "loss of the right":
            guarded.grant("worker", {"rights": ["produce"]})
        code = "forbidden" if end == "loss of the right" else "unauthenticated"
        for socket in (reading, consuming):
            assert json.loads(socket.recv(30))["error"]["code"] == code
        for socket in (reading, consuming, pulsars):
            with pytest.raises(ConnectionClosedError):
                socket.recv(30)
    lines = []
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        lines.extend(stream.iter_lines(chunk_size=None))
    assert code.encode() in b"".join(lines)
    until(lambda: not guarded.do(guarded.admin, "GET", f"{T}/subscriptions/p")["consumers"])
    guarded.append(T)
    with pytest.raises(pulsar.Timeout):
        consumer.receive(300)
    assert guarded.ask(token, "GET", f"{T}/records").json()["error"]["code"] == code
    assert guarded.ask(guarded.token("worker"), "GET", T).ok


def test_curl_and_the_official_pulsar_client_work_over_tls_with_tokens(tmp_path, authority):
    (tmp_path / "secret").write_bytes(SECRET)
    flags = ["--auth-secret-file", tmp_path / "secret", "--pulsar-listen", "127.0.0.1:0"]
    with running(*serve(tmp_path / "data", *flags, *pair("--tls", authority.issue("s"))), stdout=subprocess.PIPE) as it:
        url, pulsar_url, token = next_url(it), next_url(it), forge({"sub": "app"})
        as_root = ["--cacert", authority.file, "--fail", "--oauth2-bearer", forge(ROOT)]
        role = ["-X", "PUT", "-d", '{"grants":[{"rights":["produce","consume"]}]}']
        assert curl(*as_root, *role, f"{url}/v1/tenants/acme/roles/app").returncode == 0
        for service_url in (pulsar_url, url):
            trust = {"tls_trust_certs_file_path": str(authority.file)}
            client = pulsar.Client(service_url, pulsar.AuthenticationToken(token), **trust)
            client.create_producer("persistent://acme/shop/orders").send(b"7")
            assert client.create_reader("acme/shop/orders", pulsar.MessageId.earliest).read_next(30_000).data() == b"7"
            client.close()
        page = curl("--cacert", authority.file, "--oauth2-bearer", token, f"{url}{T}/records?from=earliest")
        assert [record["value"] for record in json.loads(page.stdout)["records"]] == [7, 7]
