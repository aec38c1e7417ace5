import base64
import contextlib
import hmac
import http.server
import json
import threading

from security_suite.rig import free_port

from .rig import CONNECTORS

KEY = b"a signing key for tests"


@contextlib.contextmanager
def receiver(status_for):
    """Gives its URL, and the values of the signed requests that it has answered with 200."""
    taken = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            signed = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode() + body
            is_signed = (
                self.headers["webhook-signature"]
                == f"v1,{base64.b64encode(hmac.digest(KEY, signed, 'sha256')).decode()}"
            )
            values = [record["value"] for record in json.loads(body)["records"]]
            status = status_for(values) if is_signed and self.path == "/hook" else 401
            taken.extend(values if status == 200 else [])
            self.send_response(status)
            self.send_header("location", "/elsewhere")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", taken
        server.shutdown()


def hook(url, key="a signing key for tests"):
    return {"type": "webhook_sink", "url": url, "topic": "t", "secrets": {"signing_key": key}}


def test_records_arrive_signed_and_in_order_through_an_outage_and_past_a_refused_one(esker):
    outage = [307]
    with receiver(lambda values: outage[0] if outage else 422 if 13 in values else 200) as (url, taken):
        esker.put("t", range(250))
        esker.deploy("hook", **hook(url, f"whsec_{base64.b64encode(KEY).decode()}"))
        assert "307" in esker.reaches("hook", state="failing", backlog=250)["error"]
        outage.clear()
        esker.reaches("hook", state="running", backlog=0, written=249)
        assert (taken, esker.got("hook-DLQ")) == ([n for n in range(250) if n != 13], [13])


def test_only_allowed_hosts_and_ports_are_reached(start):
    with receiver(lambda _: 200) as (url, _):
        port, closed = int(url.split(":")[2].removesuffix("/hook")), free_port()
        esker = start("--allow-host", f"127.0.0.1:{port},127.0.0.1:{closed},*.localhost")
        cases = [(hook(url.replace(str(port), str(free_port()))), "--allow-host"), (hook(url, "short"), "16 bytes")]
        cases += [
            (hook(url.replace("127.0.0.1", "localhost")), "--allow-host"),
            (hook(url.replace("http", "ftp")), "must be like"),
        ]
        cases += [(hook(url.replace(str(port), str(closed))), "cannot be reached")]
        for settings, reason in cases:
            assert reason in esker.refusal("PUT", f"{CONNECTORS}/c", settings)["message"], settings
        esker.deploy("c", **hook(url))
        esker.flags = [flag for flag in esker.flags if "listen" in flag]
        esker.crash_and_restart()
        esker.put("t", [1])
        assert "--allow-host" in esker.reaches("c", state="failing")["error"]
