"""Esker's HTTP API, with the standard library alone."""

import json
import os
import time
import urllib.error
import urllib.request
from typing import Any

URL = os.environ.get("ESKER_URL", "http://127.0.0.1:8080")


class Refused(Exception):
    """An error that trying again would not mend."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def call(method: str, path: str, body: object = None, headers: dict[str, str] | None = None) -> Any:
    """Tries again for half a minute if the server is away, so send only what is safe to repeat."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", **(headers or {})}
    request = urllib.request.Request(URL + path, data, headers, method=method)
    for _ in range(30):
        try:
            with urllib.request.urlopen(request, timeout=60) as answer:
                return json.loads(answer.read() or "null")
        except urllib.error.HTTPError as refusal:
            error = json.load(refusal)["error"]
            problem = error["message"]
            if not error["retryable"]:
                raise Refused(error["code"], f"{method} {URL}{path}: {problem}") from None
        except OSError as failure:
            problem = str(failure)
        time.sleep(1)
    raise RuntimeError(f"{method} {URL}{path}: {problem}")
