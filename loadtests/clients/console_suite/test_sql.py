import csv

from playwright.sync_api import expect

from .rig import MARKUP, ORDERS, append_orders, ask, column, press


def run(page, query):
    page.get_by_label("Query").fill(query)
    page.keyboard.press("Control+Enter")


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download CSV")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_a_query_gives_a_table_a_chart_and_every_row_as_csv(server, visit):
    append_orders(server, range(1200))
    page = visit(server, "sql")
    run(page, "select nothing from orders")
    expect(page.get_by_role("alert")).to_contain_text("nothing")
    run(page, "select id, 9007199254740993 as big from orders order by id")
    expect(page.get_by_text("The first 1,000 rows")).to_be_visible()
    expect(column(page, "Result", 2).first).to_have_text("9007199254740993")
    expect(page.get_by_role("img", name="big by id")).to_be_visible()
    assert len(downloaded(page)) == 1201

    run(page, "select country, count(*) as orders from orders where id < 7 group by 1 order by 1")
    expect(column(page, "Result", 2)).to_have_text(["3", "2", "2"])
    bars = page.get_by_role("figure", name="orders by country").locator(".track div").all()
    widths = [bar.bounding_box()["width"] for bar in bars]
    assert [round(3 * width / widths[0], 1) for width in widths] == [3, 2, 2]


def test_a_cell_is_neither_markup_in_the_page_nor_a_formula_in_the_file(server, visit):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1"]
    records = [{"value": {"=note": text, "n": -1}} for text in [MARKUP, *formulas]]
    ask(server, "POST", f"{ORDERS}/records", {"records": records})
    page = visit(server, ORDERS)
    page.get_by_role("link", name="Query with SQL").click()
    expect(page.get_by_label("Query")).to_have_value('select * from "public"."default"."orders" limit 100')
    run(page, 'select "=note", n from orders order by _offset')
    expect(column(page, "Result", 1).first).to_have_text(MARKUP)
    expect(page.locator("main img, main b")).to_have_count(0)
    assert downloaded(page) == [["'=note", "n"], [MARKUP, "-1"], *([f"'{text}", "-1"] for text in formulas)]
