"""The shop under random faults. ESKER_SOAK_SECONDS makes it last longer, and ESKER_SEED varies it; `-s` shows its levels."""

import collections
import concurrent.futures
import contextlib
import itertools
import json
import os
import random
import statistics
import subprocess
import time

import duckdb
from security_suite.rig import Authority, next_url, running, serve, until

from .premises import ADMIN, Caller, Site
from .shop import BIG, PACKING, Shop, T, is_poison

SECONDS, SEED = int(os.environ.get("ESKER_SOAK_SECONDS", "15")), int(os.environ.get("ESKER_SEED", "1"))
ORDERS = "select id, _key, _key_version, total from acme.shop.orders order by id"
TABLES = "/iceberg/v1/namespaces/acme%1Fshop/tables"
# A checkpoint's replaced tables stay for up to 25 minutes, which must be over before the middle of the run.
LEVEL_AFTER_SECONDS = 3600


def suffer(site, running_parts):
    chance, began, levels, suffered = random.Random(SEED), time.monotonic(), [], collections.Counter()
    faults = site.faults(chance)
    while time.monotonic() - began < SECONDS:
        time.sleep(chance.uniform(1, min(SECONDS / 5, 20)))
        levels.append(site.levels())
        name = chance.choice(list(faults)) if suffered else "kill a broker"
        print(f"{time.monotonic() - began:.0f} s: {levels[-1]}; {name}", flush=True)
        faults[name]()
        suffered[name] += 1
        for part in running_parts:
            assert not part.done(), part.result()
    print(dict(suffered))
    return levels


def check_levels(levels):
    """The last third against the middle one."""
    for name in levels[0]:
        third = len(levels) // 3
        first, middle, last = (
            statistics.median(it[name] for it in levels[start:][:third]) for start in (0, third, 2 * third)
        )
        print(f"{name}: {first}, {middle}, {last}")
        assert last <= 1.25 * middle + 10, name


def check_history(caller, shop):
    orders = caller.sql(ORDERS)
    assert orders == sorted(shop.acknowledged.values()), "an order is lost, repeated, or has another version"
    gaps = "select _key from acme.shop.orders group by 1 having max(_key_version) <> count(distinct _key_version)"
    assert caller.sql(gaps) == [[key] for key in shop.erased]
    assert caller.sql("select id from acme.shop.big order by id") == [[it[0]] for it in orders if it[3] > 50]
    parcels = caller.sql("select _key, version, id from acme.shop.parcels order by _key, _offset")
    assert parcels == sorted(parcels), "a customer's parcels are out of order"
    # The erasure may leave no record to infer a column from.
    letters = caller.sql("""select cast(_value ->> 'id' as bigint) from acme.shop."orders-packing-DLQ" """)
    assert sorted([it[-1] for it in parcels + letters]) == [it[0] for it in orders], "an order is not handled once"
    assert {it[0] for it in orders if is_poison({"total": it[3]})} <= {it[0] for it in letters}
    return len(orders), len(letters)


def check_files(site, ops, count):
    ops.do("POST", f"{T}/orders/offload")
    copies = []
    for file in ops.do("GET", f"{T}/orders/files")["files"]:
        copies.append(str(site.directory / f"copy-{len(copies)}.parquet"))
        site.s3.download_file("esker", file["url"].removeprefix("s3://esker/"), copies[-1])
    counted = duckdb.execute("select count(*), count(distinct id) from read_parquet(?, union_by_name = true)", [copies])
    assert counted.fetchall() == [(count, count)]


def check_erasure(shop, west):
    """A customer is forgotten while the link holds back one of their orders. They then order again."""
    ops, key = shop.ops, "first"

    def order(version):
        value = {"id": next(shop.ids), "total": 1}
        ops.do("POST", f"{T}/orders/records", {"records": [{"key": key, "value": value, "expected_version": version}]})
        until(lambda: shop.pack_once(ops, "last") or ops.do("GET", PACKING)["backlog"] == 0, 120)
        return [value["id"], key, version + 1, 1]

    ops.do("PATCH", "/v1/links/west", {"paused": True})
    order(1)
    for region, name in itertools.product([ops, west], ["orders", "parcels", "orders-packing-DLQ"]):
        region.do("DELETE", f"{T}/{name}/keys/{key}")
    again = order(2)
    shop.acknowledged[again[0]] = again
    del shop.acknowledged[-1]
    shop.erased.append(key)
    ops.do("PATCH", "/v1/links/west", {"paused": False})
    until(lambda: ops.do("GET", "/v1/links/west")["caught_up"], 120)
    for region in ops, west:
        check_history(region, shop)
        region.do("POST", f"{T}/orders/offload")
        tables = [region.do("GET", f"{TABLES}/orders-partition-{number}")["metadata"] for number in range(3)]
        assert sum(int(it["snapshots"][0]["summary"]["total-records"]) for it in tables) == len(shop.acknowledged)


def check_restore(site, shop, stack):
    """Every disk and etcd are lost."""
    shop.ops.do("POST", "/v1/cluster/offload")
    for node in site.nodes.values():
        node.kill()
    place = ["--bucket", "s3://esker/tls"]
    restore = [os.environ["ESKER_BINARY"], "restore", "--data-dir", site.directory / "restored", *place]
    subprocess.run(restore, env=site.environment, check=True, capture_output=True)
    command = serve(site.directory / "restored", *place, *site.secured)
    url = next_url(stack.enter_context(running(*command, env=site.environment, stdout=subprocess.PIPE)))
    ops = Caller([url], site.authority, ADMIN)
    check_history(ops, shop)
    written = ops.do("GET", BIG)["written"]
    ops.do("POST", f"{T}/orders/records", {"records": [{"key": "new", "value": {"total": 99}, "expected_version": 0}]})
    until(lambda: ops.do("GET", BIG)["written"] == written + 1)
    assert [it["key"] for it in ops.do("POST", f"{PACKING}/receive", {"consumer": "c", "wait": "30s"})["records"]] == [
        "new"
    ]
    return ops


def test_nothing_is_lost_or_repeated_in_any_part(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with contextlib.ExitStack() as stack, concurrent.futures.ThreadPoolExecutor(10) as threads:
        site = Site(tmp_path, Authority(tmp_path, "authority"), stack)
        shop, west = Shop(site), Caller([site.west.url], site.authority, ADMIN)
        ops = shop.ops
        ops.do("POST", f"{T}/orders/records", {"records": [{"key": "first", "value": {"id": -1, "total": 13}}]})
        shop.acknowledged[-1] = [-1, "first", 1, 13]
        writers = [*(threads.submit(shop.sell, SEED + n) for n in range(3)), threads.submit(shop.browse)]
        readers = [*(threads.submit(shop.pack, f"p{n}") for n in range(3)), threads.submit(shop.mail)]
        try:
            levels = suffer(site, writers + readers)
            shop.is_closing.set()
            for writer in writers:
                writer.result()
            for job in PACKING, BIG:
                until(lambda job=job: ops.do("GET", job)["backlog"] == 0, 300)
            until(lambda: len(shop.mailed) >= len(shop.acknowledged), 120)
        finally:
            shop.is_closing.set()
            shop.is_over.set()
        for reader in readers:
            reader.result()

        count, letters = check_history(ops, shop)
        print(f"{count} orders, {letters} dead letters, {shop.clicks} clicks")
        assert sorted(json.loads(value)["id"] for *_, value in shop.mailed) == sorted(shop.acknowledged)
        rate = "/v1/functions/acme/web/rate"
        ops.do("PUT", rate, ops.do("GET", rate)["settings"] | {"idle_timeout": "100ms"})
        until(lambda: ops.do("GET", rate)["backlog"] == 0, 120)
        assert ops.sql("select sum(n) from acme.web.rate")[0][0] + ops.do("GET", rate)["late"] == shop.clicks
        until(lambda: ops.do("GET", "/v1/topics/acme/web/clicks")["start_offset"] == shop.clicks, 120)
        check_files(site, ops, count)
        until(lambda: ops.do("GET", "/v1/links/west")["caught_up"], 120)
        check_history(west, shop)
        check_erasure(shop, west)
        restored = check_restore(site, shop, stack)
        logs = itertools.chain.from_iterable(log.read_text().splitlines() for log in tmp_path.glob("*.log"))
        assert [line for line in logs if "panicked" in line] == []
        assert restored.do("GET", "/v1/links/west")["name"] == "west"
        if SECONDS >= LEVEL_AFTER_SECONDS:
            check_levels(levels)
