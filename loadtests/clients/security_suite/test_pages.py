"""A real browser, on pages of other origins than the server's."""

import contextlib
import http.server
import json
import shutil
import subprocess
import threading

from playwright.sync_api import sync_playwright

from .rig import curl, next_url, running, serve

ATTEMPTS = """async (topic) => {
    await fetch(`${topic}/records`, {method: "POST", mode: "no-cors", body: new Blob(["blind"])}).catch(() => {});
    const request = {method: "POST", headers: {"content-type": "application/x-ndjson"}, body: "1"};
    const status = await fetch(`${topic}/records`, request).then((answer) => answer.status, () => "refused");
    const socket = new WebSocket(`${topic.replace("http", "ws")}/ws`);
    return [status, await new Promise((done) => socket.onopen = socket.onerror = (event) => done(event.type))];
}"""


@contextlib.contextmanager
def site():
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<title>A site</title>")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_only_an_allowed_site_can_use_the_server(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "put chromium on PATH"
    with (
        site() as allowed,
        site() as foreign,
        running(*serve(tmp_path, "--allow-origin", allowed), stdout=subprocess.PIPE) as process,
        sync_playwright() as playwright,
    ):
        topics = f"{next_url(process)}/v1/topics/public/default"
        page = playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"]).new_page()
        page.goto(foreign)
        assert page.evaluate(ATTEMPTS, f"{topics}/foreign") == ["refused", "error"]
        page.goto(allowed)
        assert page.evaluate(ATTEMPTS, f"{topics}/allowed") == [200, "open"]
        assert json.loads(curl(topics).stdout)["topics"] == ["allowed"]
