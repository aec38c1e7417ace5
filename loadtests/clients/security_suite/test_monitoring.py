"""A real Prometheus scrapes a server with a token, loads the alert rules, and answers the dashboard's queries."""

import json
import re
import subprocess
from pathlib import Path

import requests

from .guarded import T
from .rig import curl, free_port, running, until

MONITORING = Path(__file__).parents[3] / "deploy/monitoring"


def test_the_rules_and_the_dashboard_use_metrics_that_exist(guarded, tmp_path):
    guarded.do(guarded.admin, "PUT", f"{T}/subscriptions/s", {})
    guarded.do(guarded.admin, "PUT", "/v1/links/west", {"url": guarded.url, "paused": True})
    targets = [{"targets": [guarded.url.removeprefix("http://")]}]
    jobs = [{"job_name": "esker", "authorization": {"credentials": guarded.admin}, "static_configs": targets}]
    settings = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "scrape_configs": jobs}
    (tmp_path / "config").write_text(json.dumps(settings | {"rule_files": [str(MONITORING / "alerts.yml")]}))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file", tmp_path / "config", "--storage.tsdb.path", tmp_path / "series"]

    def get(path, **parameters):
        return requests.get(f"http://{address}/api/v1/{path}", parameters, timeout=30).json()["data"]

    with running("prometheus", *flags, "--web.listen-address", address, stderr=subprocess.DEVNULL):
        until(lambda: curl("--fail", f"http://{address}/-/ready").returncode == 0)
        panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
        until(lambda: all(get("query", query=panel["targets"][0]["expr"])["result"] for panel in panels))

        until(lambda: {rule["health"] for rule in get("rules")["groups"][0]["rules"]} == {"ok"})
        used = set(re.findall(r"esker_\w+", (MONITORING / "alerts.yml").read_text()))
        assert used and used <= set(get("label/__name__/values"))

        def alerts():
            return {alert["labels"]["alertname"] for alert in get("alerts")["alerts"]} - {"EskerSlowSync"}

        assert alerts() == set()
        until(lambda: float(get("query", query="esker_offload_lag_seconds")["result"][0]["value"][1]) >= 1)
        guarded.do(guarded.admin, "DELETE", "/v1/tokens/root")
        until(lambda: alerts() == {"EskerDown"})
