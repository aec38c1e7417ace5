"""Chromium on the console of a real server. SCREENSHOTS names a folder for a picture of each test's last page."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "put chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic", "--no-proxy-server"]
        )


@pytest.fixture
def visit(browser, request):
    """Opens a page of the console, which must raise no error, break no policy and ask no other origin."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 860}), []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    # The browser also logs each refusal by the server, which some pages expect.
    page.on("console", lambda it: it.text.startswith("Failed to load resource") or faults.append(it.text))

    def visit(server, path=""):
        page.on("request", lambda it: it.url.removeprefix("blob:").startswith(server.url) or faults.append(it.url))
        page.goto(f"{server.url}/#/{path}")
        return page

    yield visit
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{request.node.name}.png", full_page=True)
    context.close()
    assert faults == []
