"""Runs the files in examples/ as their README says to."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE_SECONDS = 60
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@contextlib.contextmanager
def running(server, script, *arguments):
    environment = {**os.environ, "ESKER_URL": server.url, "no_proxy": "*"}
    command = [sys.executable, EXAMPLES / script, *arguments]
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def subscription_once(server, topic, name, **expected):
    """Describes the subscription as soon as it has the expected fields."""
    deadline, found = time.monotonic() + PATIENCE_SECONDS, None
    path = f"/v1/topics/public/default/{topic}/subscriptions"
    while time.monotonic() < deadline:
        if name in json.loads(server.request(path))["subscriptions"]:
            found = json.loads(server.request(f"{path}/{name}"))
            if expected.items() <= found.items():
                return found
        time.sleep(0.05)
    pytest.fail(f"{expected} never held; the last answer was {found}")


def test_the_python_worker_acks_good_orders_and_nacks_a_bad_one_into_the_dead_letters(server):
    with running(server, "python/produce.py") as producer:
        assert producer.communicate(timeout=PATIENCE_SECONDS)[0] == "stored 3 orders from offset 0\n"
    with running(server, "python/worker.py") as worker:
        subscription_once(server, "orders", "billing", backlog=0, acked=2, dead_lettered=1)
        worker.send_signal(signal.SIGINT)
        printed = worker.communicate(timeout=PATIENCE_SECONDS)[0].splitlines()
        assert worker.returncode == 0
    failures = [f"offset 1, delivery {delivery}: the total is negative" for delivery in (1, 2, 3)]
    assert sorted(printed) == ["charged order 1", "charged order 3", *failures]
    assert json.loads(server.run("read", "orders-billing-DLQ"))["id"] == 2


@pytest.fixture
def open_page(server):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "put chromium on PATH"
    errors = []
    with running(server, "browser/serve.py", "0") as site, sync_playwright() as playwright:
        url = site.stdout.readline().removeprefix("open ").strip()
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)

        def open_page():
            page = browser.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(url)
            expect(page.get_by_role("status")).to_have_text("Connected")
            return page

        yield open_page
        browser.close()
    assert errors == []


def test_the_page_shows_records_as_text_within_its_credit_and_acknowledges_them(server, open_page):
    tasks = ["<b>bold</b> &amp; <img src=x>", *(f"task {number}" for number in range(1, 7))]
    rows = [f"{task} Done" for task in tasks]
    page = open_page()
    for task in tasks:
        page.get_by_label("Task").fill(task)
        page.get_by_role("button", name="Add").click()
    subscription_once(server, "tasks", "team", backlog=7, in_flight=5)
    expect(page.get_by_role("listitem")).to_have_text(rows[:5])
    expect(page.locator("li b, li img")).to_have_count(0)

    page.get_by_role("button", name="Done").first.click()
    expect(page.get_by_role("listitem")).to_have_text(rows[1:6])
    subscription_once(server, "tasks", "team", backlog=6, acked=1)

    page.close()
    subscription_once(server, "tasks", "team", in_flight=0)
    expect(open_page().get_by_role("listitem")).to_have_text(rows[1:6])


def test_the_account_service_never_overdraws_and_rebuilds_its_report_from_the_bucket(server):
    def accounts(*commands):
        with contextlib.ExitStack() as stack:
            started = [stack.enter_context(running(server, "python/accounts.py", *it.split())) for it in commands]
            return [(it.communicate(timeout=PATIENCE_SECONDS)[0], it.returncode) for it in started]

    assert accounts("deposit ada 700", "deposit b/ö 5") == [("700\n", 0), ("5\n", 0)]
    withdrawals = accounts(*["withdraw ada 100"] * 10)
    assert sorted(withdrawals) == [("", 1)] * 3 + [(f"{cents}\n", 0) for cents in range(0, 700, 100)]
    assert json.loads(server.run("read", "account-snapshots")) == {"version": 5, "cents": 300}
    assert accounts("deposit ada 42") == [("42\n", 0)]

    server.run("topic", "offload", "accounts")
    assert json.loads(server.request("/v1/topics/public/default/accounts"))["hot_bytes"] == 0
    assert accounts("report", "balance ada") == [("ada 42\nb/ö 5\n", 0), ("42\n", 0)]
