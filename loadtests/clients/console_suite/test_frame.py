"""Signing in, the cluster's page, the keyboard and the theme."""

import re

from playwright.sync_api import expect
from security_suite.conftest import guarded, no_proxy  # noqa: F401
from security_suite.rig import until

from .rig import ORDERS, append_orders, ask, column, figure, press


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_a_token_signs_in_with_its_own_rights_until_it_signs_out(guarded, visit):  # noqa: F811
    page = visit(guarded, "topics/acme/shop/orders")
    sign_in(page, "not.a.token")
    expect(page.get_by_role("alert")).to_contain_text("token")
    sign_in(page, guarded.admin)
    expect(figure(page, "Records")).to_have_text("1")
    page.reload()
    expect(figure(page, "Records")).to_have_text("1")

    press(page, "Sign out")
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    sign_in(page, guarded.grant("reader", {"rights": ["consume"], "namespace": "shop"}))
    expect(column(page, "Records", 3)).to_have_text(["k"])
    page.get_by_role("link", name="Produce").click()
    page.get_by_label("Value").fill("2")
    press(page, "Produce")
    expect(page.get_by_role("alert")).to_contain_text("produce")
    page.get_by_role("link", name="Cluster").click()
    expect(page.get_by_text("Only an admin")).to_be_visible()


def test_the_cluster_page_charts_what_was_appended(server, visit):
    append_orders(server, range(500))
    ask(server, "GET", f"{ORDERS}/records?limit=40")

    def total(field):
        return sum(step[field] for step in ask(server, "GET", "cluster/traffic")["steps"])

    until(lambda: (total("records_in"), total("records_out")) == (500, 40))
    page = visit(server)
    expect(page.get_by_role("status")).to_have_text("Healthy")
    expect(figure(page, "Nodes up")).to_have_text("1 of 1")
    expect(column(page, "Shards", 2)).to_have_text(["serving"])

    records, legends = page.get_by_role("region", name="Records"), set()
    records.get_by_role("img").focus()
    for _ in range(20):
        legends.add(records.locator(".swatch").first.text_content())
        page.keyboard.press("ArrowLeft")
    assert "In 100/s" in legends
    expect(page.get_by_role("region", name="Append latency").locator("path").last).to_have_attribute(
        "d", re.compile("^M")
    )


def test_the_cluster_page_shows_a_links_lag_and_why_it_is_down(server, visit):
    append_orders(server, range(25))
    ask(server, "PUT", "links/west", {"url": server.url})
    ask(server, "PATCH", "namespaces/public/default", {"replicate_to": ["west"]})
    page = visit(server)
    expect(column(page, "Links", 4)).to_have_text(["25"])
    expect(page.get_by_text("The link to west is down")).to_contain_text("its own name")
    expect(page.get_by_role("status")).to_have_text("Degraded")


def test_the_keyboard_reaches_a_topic_and_the_theme_is_remembered(server, visit):
    append_orders(server, [1])
    ask(server, "PUT", "topics/public/default/other", {})
    page = visit(server, "topics")
    expect(column(page, "Topics", 1)).to_have_text(["orders", "other"])
    page.keyboard.press("/")
    page.keyboard.type("ord")
    expect(column(page, "Topics", 1)).to_have_text(["orders"])
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("orders")

    body, dark = page.locator("body"), "rgb(14, 20, 24)"
    expect(body).not_to_have_css("background-color", dark)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    press(page, "Light")
    page.reload()
    expect(figure(page, "Records")).to_have_text("1")
    expect(body).not_to_have_css("background-color", dark)

    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
