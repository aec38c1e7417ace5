"""Fills a server through its API, and finds things on a page."""

import json
import urllib.request

ORDERS = "topics/public/default/orders"
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


def ask(server, method, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        f"{server.url}/v1/{path}", data, {"content-type": "application/json"}, method=method
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.loads(answer.read() or "null")


def append_orders(server, numbers):
    orders = [{"id": n, "country": ["DE", "FR", "JP"][n % 3], "total": n} for n in numbers]
    ask(server, "POST", f"{ORDERS}/records", {"records": [{"key": f"k{it['id'] % 10}", "value": it} for it in orders]})


def column(page, table, number):
    return page.get_by_role("table", name=table, exact=True).locator(f"tbody td:nth-child({number})")


def figure(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def texts(numbers):
    return [str(number) for number in numbers]
