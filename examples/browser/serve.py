"""Serves the page, and passes its WebSocket on to Esker, which takes one only from a page of the same origin.

In production a reverse proxy does this. It must pass the Host header on unchanged.
"""

import asyncio
import contextlib
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

ESKER = urlsplit(os.environ.get("ESKER_URL", "http://127.0.0.1:8080"))
PAGE = Path(__file__).with_name("index.html")


async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.closing(target):
        while data := await source.read(65536):
            target.write(data)
            await target.drain()


async def answer(from_browser: asyncio.StreamReader, to_browser: asyncio.StreamWriter) -> None:
    with contextlib.closing(to_browser), contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
        head = await from_browser.readuntil(b"\r\n\r\n")
        if head.startswith(b"GET /v1/"):
            from_esker, to_esker = await asyncio.open_connection(ESKER.hostname, ESKER.port)
            to_esker.write(head)
            await asyncio.gather(copy(from_browser, to_esker), copy(from_esker, to_browser))
        else:
            to_browser.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + PAGE.read_bytes())


async def main(port: int) -> None:
    server = await asyncio.start_server(answer, "127.0.0.1", port)
    print(f"open http://127.0.0.1:{server.sockets[0].getsockname()[1]}/", flush=True)
    await server.serve_forever()


with contextlib.suppress(KeyboardInterrupt):
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 8000))
