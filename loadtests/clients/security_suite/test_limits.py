"""Slow, idle and oversized requests are cut off, and memory does not follow their number."""

import contextlib
import os
import re
import resource
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from websockets.sync.client import connect

from .guarded import SECRET, T, forge
from .rig import next_url, running, serve

ADMIN = {"authorization": f"Bearer {forge({'sub': 'root', 'esker_admin': True})}"}
PLACES, MIB = 200, 1 << 20


@pytest.fixture
def esker(tmp_path):
    (tmp_path / "secret").write_bytes(SECRET)
    flags = ["--auth-secret-file", tmp_path / "secret", "--pulsar-listen", "127.0.0.1:0"]
    flags += ["--max-connections", str(PLACES), "--memory", "64MiB"]
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with running(*serve(tmp_path / "data", *flags), stdout=subprocess.PIPE) as process:
        process.url, process.pulsar_url = next_url(process), next_url(process)
        append(process)
        yield process


def append(esker):
    assert requests.post(f"{esker.url}{T}/records", json={"records": [{"value": 1}]}, headers=ADMIN, timeout=30).ok


def peak_memory(esker):
    return int(Path(f"/proc/{esker.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def send(url, data):
    opened = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)
    with contextlib.suppress(ConnectionError):
        opened.sendall(data)
    return opened


def head(length):
    lines = [f"POST {T}/records HTTP/1.1", "host: localhost", f"authorization: {ADMIN['authorization']}"]
    return "\r\n".join([*lines, "content-type: application/x-ndjson", f"content-length: {length}", "", ""]).encode()


def is_closed(opened):
    with contextlib.suppress(ConnectionError):
        while opened.recv(MIB):
            pass
    return True


def test_strangers_who_stall_neither_fill_memory_nor_shut_a_client_out(esker):
    stalls = [
        (esker.url, b""),
        (esker.url, b"GET / HTTP/1.1\r\nx: " + b"x" * 60_000),
        (esker.pulsar_url, b""),
        (esker.pulsar_url, (5 * MIB).to_bytes(4) + b"x" * 60_000),
    ]
    before = peak_memory(esker)
    with connect(
        f"{esker.url.replace('http', 'ws')}{T}/ws?from=latest", additional_headers=ADMIN, proxy=None
    ) as client:
        strangers = [send(*stalls[number % len(stalls)]) for number in range(20 * PLACES)]
        append(esker)
        assert "records" in client.recv(30)
    assert all(map(is_closed, strangers[: 10 * PLACES]))
    assert len(os.listdir(f"/proc/{esker.pid}/fd")) < 2 * PLACES
    # They have sent 114 MiB.
    assert peak_memory(esker) - before < 48 * MIB


def test_what_is_oversized_is_refused_before_it_is_read(esker):
    before = peak_memory(esker)
    assert b" 431 " in send(esker.url, b"GET / HTTP/1.1\r\nx: " + b"x" * MIB).recv(100)
    assert b" 413 " in send(esker.url, head(1 << 40)).recv(100)
    assert b"over the limit of 65536" in send(esker.pulsar_url, (5 * MIB).to_bytes(4) + b"x" * 200_000).recv(200)

    def endless():
        yield from (b"1\n" * (MIB // 2) for _ in range(500))

    headers = ADMIN | {"content-type": "application/x-ndjson"}
    assert requests.post(f"{esker.url}{T}/records", data=endless(), headers=headers, timeout=60).status_code == 413
    assert peak_memory(esker) - before < 200 * MIB


def test_uploads_that_stall_wait_for_memory_and_are_cut_off_while_appends_go_on(esker):
    before = peak_memory(esker)
    stalled = [send(esker.url, head(4 * MIB) + b"1\n" * 1000) for _ in range(100)]
    append(esker)
    statuses = {opened.recv(100).split()[1] for opened in stalled}
    assert b"408" in statuses and statuses <= {b"408", b"429"}
    assert peak_memory(esker) - before < 48 * MIB


def test_no_generated_request_gets_a_5xx(esker, tmp_path):
    command = [Path(sys.executable).parent / "schemathesis", "run", f"{esker.url}/openapi.json"]
    command += ["--header", f"authorization: {ADMIN['authorization']}", "--checks", "not_a_server_error"]
    command += ["--phases", "examples,fuzzing", "--max-examples", "15", "--seed", "1", "--request-timeout", "30"]
    # It has no WebSocket client, revoking its own token would end the test early, and a link would call any host.
    command += ["--exclude-path-regex", "/ws$|/tokens/|/links/", "--suppress-health-check", "all"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout
    assert int(re.search(r"(\d+) generated", ended.stdout)[1]) > 500
