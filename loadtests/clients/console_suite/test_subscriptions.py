from playwright.sync_api import expect

from .rig import ORDERS, append_orders, ask, column, figure, press

BILLING = f"{ORDERS}/subscriptions/billing"


def receive(server, count):
    return ask(server, "POST", f"{BILLING}/receive", {"consumer": "c1", "max": count, "wait": "10s"})["records"]


def test_a_subscription_is_moved_only_once_that_is_confirmed(server, visit):
    append_orders(server, range(100))
    ask(server, "PUT", BILLING, {"from": "earliest"})
    page = visit(server, f"{ORDERS}/subscriptions")
    expect(column(page, "Subscriptions", 3)).to_have_text(["100"])
    column(page, "Subscriptions", 1).get_by_role("link").click()
    page.get_by_label("Offset or time").fill("90")
    press(page, "Seek")
    expect(page.get_by_role("dialog")).to_contain_text("Seek to 90?")
    page.keyboard.press("Escape")
    expect(page.locator("form[aria-busy]")).to_have_count(0)
    assert ask(server, "GET", BILLING)["backlog"] == 100
    press(page, "Seek")
    press(page.get_by_role("dialog"), "Seek")
    expect(figure(page, "Backlog")).to_have_text("10")
    assert receive(server, 1)[0]["offset"] == 90


def test_dead_letters_are_inspected_and_sent_back(server, visit):
    append_orders(server, range(3))
    ask(server, "PUT", BILLING, {"type": "shared", "from": "earliest", "max_deliveries": 1})
    page = visit(server, BILLING)
    expect(page.get_by_text("No dead letters.")).to_be_visible()
    good, *bad = (record["ack_id"] for record in receive(server, 3))
    ask(server, "POST", f"{BILLING}/ack", {"ack_ids": [good]})
    ask(server, "POST", f"{BILLING}/nack", {"ack_ids": bad})
    expect(column(page, "Records", 5)).to_have_text(["1", "2"])
    expect(column(page, "Consumers", 1)).to_have_text(["c1"])
    press(page, "Send back")
    press(page.get_by_role("dialog"), "Send back")
    expect(page.get_by_text("Sent back 2 records.")).to_be_visible()
    assert [record["value"]["id"] for record in receive(server, 3)] == [1, 2]
