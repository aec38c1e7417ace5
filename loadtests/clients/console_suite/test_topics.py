from playwright.sync_api import expect

from .rig import MARKUP, ORDERS, append_orders, ask, column, figure, press, texts


def test_an_empty_server_leads_to_a_first_record(server, visit):
    page = visit(server, "topics")
    expect(page.get_by_text("esker produce public/default/orders")).to_be_visible()
    page.get_by_label("Open or start a topic").fill("orders")
    press(page, "Open")
    page.get_by_label("Value").fill("{broken")
    press(page, "Produce")
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    page.get_by_label("Key").fill("o-1")
    page.get_by_label("Headers").fill("trace: abc")
    page.get_by_label("Value").fill('{"total":12.50}')
    page.keyboard.press("Control+Enter")
    expect(column(page, "Records", 4)).to_have_text(['{"total":12.50}'])
    record = ask(server, "GET", f"{ORDERS}/records")["records"][0]
    assert (record["key"], record["headers"]) == ("o-1", {"trace": "abc"})
    for tab, hint in {"Subscriptions": "esker consume", "Schema": "esker schema set"}.items():
        page.get_by_role("link", name=tab).click()
        expect(page.get_by_text(hint)).to_be_visible()


def test_tenants_namespaces_and_topics_are_searched_and_paged(server, visit):
    names = [f"t{number:02}" for number in range(30)]
    ask(server, "PUT", "tenants/acme", {})
    ask(server, "PUT", "namespaces/acme/shop", {})
    for name in names:
        ask(server, "PUT", f"topics/acme/shop/{name}", {})
    page = visit(server, "topics")
    page.get_by_label("Search tenants").fill("AC")
    expect(page.get_by_role("region", name="Tenants").get_by_role("link")).to_have_text(["acme"])
    page.get_by_role("link", name="acme").click()
    expect(column(page, "Topics", 1)).to_have_text(names[:25])
    press(page, "Next")
    expect(column(page, "Topics", 1)).to_have_text(names[25:])
    press(page, "Previous")
    expect(column(page, "Topics", 1)).to_have_text(names[:25])
    page.get_by_label("Search topics").fill("9")
    expect(column(page, "Topics", 1)).to_have_text(["t09", "t19", "t29"])


def test_a_topic_shows_its_tiers_and_is_browsed_by_offset_time_and_key(server, visit):
    append_orders(server, range(75))
    ask(server, "POST", f"{ORDERS}/offload")
    append_orders(server, range(75, 100))
    ask(server, "PUT", f"{ORDERS}/subscriptions/billing", {"from": 50})
    page = visit(server, ORDERS)
    tiers = page.get_by_role("img", name="75 records in the bucket and 25 hot")
    whole, hot = tiers.bounding_box(), tiers.locator(".hot").bounding_box()
    place = page.get_by_role("img", name="billing is at offset 50").locator("div").bounding_box()
    assert [round((box["x"] - whole["x"]) / whole["width"], 2) for box in (hot, place)] == [0.75, 0.5]

    offsets, start = column(page, "Records", 1), page.get_by_label("From offset or time")
    expect(offsets).to_have_text(texts(range(75, 100)))
    hot_time = column(page, "Records", 2).first.text_content()
    start.fill("40")
    press(page, "Show")
    expect(offsets).to_have_text(texts(range(40, 65)))
    press(page, "Next")
    expect(offsets).to_have_text(texts(range(65, 90)))
    start.fill(hot_time)
    press(page, "Show")
    expect(offsets).to_have_text(texts(range(75, 100)))
    start.fill("")
    page.get_by_label("Key").fill("k3")
    press(page, "Show")
    expect(offsets).to_have_text(texts(range(3, 100, 10)))


def test_the_live_tail_shows_new_records_as_text(server, visit):
    ask(server, "PUT", ORDERS, {"partitions": 2})
    page = visit(server, ORDERS)
    with page.expect_response(lambda answer: "follow=true" in answer.url):
        page.get_by_role("link", name="Live tail").click()
    record = {"key": MARKUP, "value_text": MARKUP, "headers": {"name": MARKUP}}
    ask(server, "POST", f"{ORDERS}/records", {"records": [record, {"key": MARKUP, "value_base64": "/wA="}]})
    expect(column(page, "Live records", 5)).to_have_text(["binary: ff 00", MARKUP])
    expect(figure(page, "Records")).to_have_text("2")
    page.locator("summary").last.click()
    expect(page.locator("details pre").last).to_have_text(f"key: {MARKUP}\nname: {MARKUP}")
    expect(page.locator("main img, main b")).to_have_count(0)
    press(page, "Pause")
    expect(page.get_by_text("Paused: 2 records seen")).to_be_visible()


def test_each_version_of_a_schema_is_shown(server, visit):
    fields = [{"name": "id", "type": "long"}, {"name": "coupon", "type": "string", "default": ""}]
    for count in (1, 2):
        definition = {"type": "record", "name": "Order", "fields": fields[:count]}
        ask(server, "PUT", f"{ORDERS}/schema", {"type": "avro", "definition": definition})
    page = visit(server, f"{ORDERS}/schema")
    newest, oldest = (page.locator("details", has_text=f"Version {number}") for number in (2, 1))
    expect(newest).to_contain_text("coupon")
    oldest.locator("summary").click()
    expect(oldest).to_contain_text('"id"')
    expect(oldest).not_to_contain_text("coupon")
