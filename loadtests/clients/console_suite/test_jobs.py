from job_suite.rig import MODULES
from playwright.sync_api import expect

from .rig import MARKUP, append_orders, ask, column, figure, press


def test_a_sql_function_is_tried_deployed_paused_changed_and_deleted(server, visit):
    append_orders(server, range(95, 105))
    page = visit(server, "functions")
    page.get_by_label("Name", exact=True).fill("big")
    press(page, "Try on 10 records")
    expect(page.locator("pre")).to_contain_text('"total":104')
    press(page, "Deploy")
    expect(figure(page, "Written")).to_have_text("4")
    press(page, "Pause")
    expect(column(page, "Instances", 1)).to_have_text("paused")
    page.get_by_role("textbox", name="Settings").fill('{"sql": "select * from orders order by 1", "output": "o"}')
    press(page, "Deploy")
    expect(page.get_by_role("alert")).to_contain_text("cannot run on a stream")
    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No functions yet.")).to_be_visible()


def test_a_connectors_refusal_shows_and_a_modules_state_stays_text(server, visit):
    ask(server, "POST", "topics/public/default/lines/records", {"records": [{"value_text": MARKUP}]})
    page = visit(server, "functions")
    page.get_by_label("Name", exact=True).fill("words")
    page.get_by_label("Kind").select_option("Webhook sink")
    page.get_by_label("Secret: signing_key").fill("a key that is long enough")
    press(page, "Deploy")
    expect(page.get_by_role("alert")).to_contain_text("--allow-host")
    page.get_by_label("Kind").select_option("WebAssembly function")
    page.get_by_role("textbox", name="Settings").fill('{"inputs": ["lines"], "output": "words", "from": "earliest"}')
    page.get_by_label("Module").set_input_files(MODULES / "split.wasm")
    press(page, "Deploy")
    expect(figure(page, "Written")).to_have_text("3")
    press(page, "Show")
    expect(column(page, "State", 1)).to_have_text(sorted(MARKUP.split()))
