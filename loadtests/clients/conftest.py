"""Starts the binary named by ESKER_BINARY, for tests that use it through outside tools."""

import json
import os
import subprocess
import urllib.request

import pytest


class Server:
    def __init__(self, url):
        self.url = url

    def run(self, *arguments):
        command = [os.environ["ESKER_BINARY"], *map(str, arguments), "--url", self.url]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    def request(self, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(self.url + path, body, headers)) as answer:
            return answer.read()

    def files(self, topic):
        listing = json.loads(self.request(f"/v1/topics/public/default/{topic}/files"))
        return [file["url"].removeprefix("file://") for file in listing["files"]]


@pytest.fixture
def server(tmp_path):
    flags = ["--data-dir", tmp_path / "data", "--listen", "127.0.0.1:0", "--segment-size", "1MiB"]
    with subprocess.Popen([os.environ["ESKER_BINARY"], "serve", *flags], stdout=subprocess.PIPE, text=True) as process:
        yield Server(process.stdout.readline().removeprefix("listening on ").strip())
        process.terminate()
        assert process.wait(timeout=20) == 0
