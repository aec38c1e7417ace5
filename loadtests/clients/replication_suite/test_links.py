"""Setting up and running a link."""

import base64
import os
import random
import subprocess
import time

from security_suite.guarded import SECRET, forge
from security_suite.rig import Authority, pair, until

from .region import NAMESPACE, T, settle


def test_the_command_line_links_pauses_and_shows_lag(east, west):
    assert "has no links" in east.run("cluster", "links")
    east.run("cluster", "link", "west", west.url, "--pause")
    east.run("tenant", "create", "acme")
    east.run("namespace", "create", "acme/shop", "--replicate-to", "west")
    east.append(range(77))
    until(lambda: "77" in east.run("cluster", "links").split())
    assert {"west", "acme/shop", "paused"} <= set(east.run("cluster", "links").split())
    assert west.ask("GET", T).status_code == 404
    east.run("cluster", "link", "west", "--resume", "--wait")
    assert west.values() == list(range(77))
    east.run("cluster", "unlink", "west")
    east.append([77])
    east.run("cluster", "link", "west", west.url, "--wait")
    assert west.values() == list(range(78))


def sent_bytes(region):
    lines = region.ask("GET", "/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("esker_link_sent_bytes"))


def test_a_link_compresses_and_keeps_to_its_rate(east, west):
    east.replicate_to(west, rate="100KiB")
    began = time.monotonic()
    east.append(base64.b64encode(os.urandom(1024)).decode() + " " * 10_000 for _ in range(300))
    settle(east)
    assert time.monotonic() - began > 2 and len(west.values()) == 300

    until(lambda: sent_bytes(east) > 300 * 1024)
    assert sent_bytes(east) < 600 * 1024


def test_values_that_do_not_compress_arrive_whole_and_later_ones_are_compressed_again(east, west):
    east.replicate_to(west)
    noise = [base64.b64encode(random.Random(n).randbytes(1000)).decode() for n in range(2000)]
    east.do("POST", f"{T}/records", {"records": [{"value_base64": it} for it in noise]})
    settle(east)
    assert [record["value_base64"] for record in west.records()] == noise
    east.append([" " * 1000] * 2000)
    settle(east)
    until(lambda: sent_bytes(east) > 2_000_000)
    assert sent_bytes(east) < 2_200_000


def test_a_link_needs_the_certificates_authority_a_token_and_its_rights(east, start, tmp_path):
    authority = Authority(tmp_path, "authority")
    (tmp_path / "secret").write_bytes(SECRET)
    west = start("west", "--auth-secret-file", tmp_path / "secret", *pair("--tls", authority.issue("west")))
    west.http.verify = str(authority.file)
    west.http.headers["authorization"] = "Bearer " + forge({"sub": "root", "esker_admin": True})
    token = forge({"sub": "east"})
    (tmp_path / "token").write_text(f"{token}\r\n", "utf-8-sig")

    def fails(state, cause):
        until(lambda: (link := east.link(west))["state"] == state and cause in link["error"])

    east.replicate_to(west)
    east.append([1])
    fails("down", "certificate")
    east.run("cluster", "link", "west", "--ca-file", authority.file)
    fails("down", "401")
    east.run("cluster", "link", "west", "--token-file", tmp_path / "token")
    fails("stuck", "acme/shop/orders")
    west.do("PUT", "/v1/tenants/acme", {})
    west.do("PUT", "/v1/tenants/acme/roles/east", {"grants": [{"rights": ["admin"], "namespace": "shop"}]})
    settle(east)
    assert west.values() == [1]

    east.run("cluster", "offload")
    assert token not in east.ask("GET", "/v1/links").text + east.log.read_text()
    assert subprocess.run(["grep", "-rqF", token, tmp_path / "east-bucket"], check=False).returncode == 1


def test_a_wrong_link_is_refused_or_says_what_is_wrong(east, west):
    for name, settings, cause in [
        ("west", {}, "url"),
        ("west", {"url": "127.0.0.1:8080"}, "looks like"),
        ("west", {"url": "https://me:secret@127.0.0.1"}, "without a user"),
        ("west", {"url": "http://west.invalid", "paused": True}, "unencrypted"),
        ("west", {"url": west.url, "token": "a\nb"}, "line break"),
        ("west", {"url": west.url, "ca_certificate": "no"}, "PEM"),
        ("west", {"url": west.url, "rate": 0}, "at least"),
        ("west", {"url": west.url, "tokn": ""}, "tokn"),
        ("east", {"url": west.url}, "own name"),
        ("we st", {"url": west.url}, "name"),
    ]:
        assert cause in east.refusal("PUT", f"/v1/links/{name}", settings)["message"], settings
    assert east.do("GET", "/v1/links") == {"cluster": "east", "links": []}
    assert "no link" in east.refusal("PUT", NAMESPACE, {"replicate_to": ["wset"]})["message"]

    east.do("PUT", "/v1/links/north", {"url": west.url})
    east.do("PUT", NAMESPACE, {"replicate_to": ["north"]})
    east.append([1])
    until(lambda: 'this cluster is named "west"' in (east.do("GET", "/v1/links/north")["error"] or ""))
    assert west.ask("GET", T).status_code == 404
