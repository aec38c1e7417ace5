import subprocess

import pytest

from .guarded import SECRET, Guarded, T
from .rig import Authority, running, serve


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path, "authority")


@pytest.fixture
def guarded(tmp_path, monkeypatch):
    """Has one record in acme/shop/orders."""
    secret, log = tmp_path / "secret", tmp_path / "log"
    secret.write_bytes("\ufeff".encode() + SECRET + b"\r\n")
    monkeypatch.setenv("ESKER_LOG", "debug")
    command = serve(tmp_path / "data", "--auth-secret-file", secret, "--pulsar-listen", "127.0.0.1:0")
    with log.open("w") as errors, running(*command, stdout=subprocess.PIPE, stderr=errors) as process:
        server = Guarded(process, secret, log)
        server.append(T)
        yield server
        for client in server.clients:
            client.shutdown()
    # Every token begins so.
    assert "eyJ" not in log.read_text() and SECRET.decode() not in log.read_text()
