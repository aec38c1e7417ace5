"""A cluster of separate processes, whose two workers are killed and frozen at random."""

import contextlib
import json
import os
import random
import signal
import subprocess
import threading
import time
from pathlib import Path

import requests
from security_suite.rig import local_cluster, next_url, until

from .rig import CONNECTORS, FUNCTIONS, module, topic

DAILY = """select date_trunc('day', _event_time) as day, carrier, count(*) as flights, sum(dep_delay) as minutes,
    max(dep_delay) as worst, count(distinct dest) as places from flights group by 1, 2"""
TURNS = 6


class Workers:
    def __init__(self, nodes, stack):
        self.nodes, self.stack, self.random, self.http = list(nodes), stack, random.Random(12), requests.Session()
        self.http.trust_env, self.is_frozen = False, False

    def do(self, method, path, body=None, **more):
        """Sends again until a broker has done it."""
        answers = []

        def is_done():
            with contextlib.suppress(requests.RequestException):
                url = self.random.choice(self.nodes)[1]
                answers.append(self.http.request(method, url + path, json=body, timeout=60, **more))
                return answers[-1].status_code < 500

        until(is_done, 120)
        assert answers[-1].ok, answers[-1].text
        return answers[-1].json()

    def sql(self, query):
        return self.do("POST", "/v1/sql", {"query": query})["rows"]

    def strike(self, job, turn):
        """Hits a broker once the job has moved. One is frozen past its lease, and wakes to find its work taken."""
        read = self.do("GET", job)["read"]
        with contextlib.suppress(AssertionError):
            until(lambda: self.do("GET", job)["read"] > read, 2)
        time.sleep(self.random.random() / 5)
        place = self.random.randrange(2) if turn > 1 else turn
        pid = self.nodes[place][0]
        if turn == TURNS // 2:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(7)
            os.kill(pid, signal.SIGCONT)
            return
        command, variables = (Path(f"/proc/{pid}/{it}").read_text().split("\0")[:-1] for it in ("cmdline", "environ"))
        os.kill(pid, signal.SIGKILL)
        until(lambda: len(list(Path(f"/proc/{pid}").glob("task/*"))) < 2)
        time.sleep(self.random.random())
        process = subprocess.Popen(
            command, env=dict(it.split("=", 1) for it in variables), stdout=subprocess.PIPE, text=True
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        self.nodes[place] = process.pid, next_url(process)


@contextlib.contextmanager
def cluster():
    with local_cluster("--segment-size", "4MiB", "--allow-host", "127.0.0.1") as nodes, contextlib.ExitStack() as stack:
        yield Workers(nodes, stack)


def flights():
    """With ESKER_FLIGHTS, the log is that file, whose months need not be in order."""
    if path := os.environ.get("ESKER_FLIGHTS"):
        lines = [line for line in Path(path).read_text("utf-8-sig").splitlines() if line.strip()]
        return sorted(lines, key=lambda line: json.loads(line)["month"])
    pick = random.Random(1)
    rows = [
        {
            "carrier": pick.choice("ABCD"),
            "tailnum": f"N{pick.randrange(300)}" if n % 50 else None,
            "dest": pick.choice("XYZ"),
        }
        | {"dep_delay": pick.randrange(-9, 99) if n % 30 else None}
        | {"time_hour": time.strftime("%FT%H:00:00Z", time.gmtime(1_357_000_000 + 100 * n + pick.randrange(80_000)))}
        for n in range(24_000)
    ]
    return [json.dumps(row) for row in rows]


def test_a_windowed_query_and_a_module_with_state_give_the_batch_answer():
    lines, daily, totals = flights(), f"{FUNCTIONS}/daily", f"{FUNCTIONS}/totals"
    with cluster() as esker:

        def append(turn):
            first, end = (len(lines) * it // (TURNS + 1) for it in (turn, turn + 1))
            query = f"key_field=tailnum&time_field=time_hour&producer=p&sequence={first}"
            body = {"data": "\n".join(lines[first:end]), "headers": {"content-type": "application/x-ndjson"}}
            esker.do("POST", f"{topic('flights')}/records?{query}", **body)

        append(0)
        esker.do("POST", f"{topic('flights')}/offload")
        windowed = {"sql": DAILY, "output": "daily", "lateness": "2d", "from": "earliest"}
        esker.do("PUT", daily, windowed)
        stateful = {"wasm_base64": module("totals"), "inputs": ["flights"], "config": {"minutes": 60}, "parallelism": 2}
        report = esker.do("PUT", totals, stateful | {"output": "delays", "from": "earliest"})
        assert len({instance["worker"] for instance in report["instances"]}) == 2
        for turn in range(TURNS):
            append(turn + 1)
            esker.strike([daily, totals][turn % 2], turn)
        esker.do("PUT", daily, windowed | {"idle_timeout": "100ms"})
        for job in daily, totals:
            until(lambda job=job: esker.do("GET", job)["backlog"] == 0, 300)
            assert {"read": len(lines), "dead_lettered": 0}.items() <= esker.do("GET", job).items()

        streamed = "select _event_time, carrier, flights, minutes, worst, places from daily order by 1, 2"
        assert esker.sql(streamed) == esker.sql(f"{DAILY} order by 1, 2")
        for counter, figure in [
            ("flights", "count(*)"),
            ("minutes", "sum(dep_delay)"),
            ("delayed", "count(*) filter (where dep_delay >= 60)"),
        ]:
            counted = [
                [it["key"], it["counter"]] for it in esker.do("GET", f"{totals}/state?prefix={counter}/")["entries"]
            ]
            assert counted == esker.sql(f"select '{counter}/' || carrier, {figure} from flights group by 1 order by 1")
        last = "select tailnum, last_value(dest order by _offset) from flights where tailnum like 'N1%' group by 1 order by 1"
        assert [
            [it["key"], it["value_text"]] for it in esker.do("GET", f"{totals}/state?prefix=N1")["entries"]
        ] == esker.sql(last)
        in_order = "select _key, _event_time, {} from {} and _key is not null order by _key, _offset"
        assert esker.sql(in_order.format("minutes::bigint", "delays where true")) == esker.sql(
            in_order.format("dep_delay", "flights where dep_delay >= 60")
        )


WRITES = """
insert into accounts select (random() * 30000)::int, 0, md5(random()::text) from generate_series(1, 50) on conflict do nothing;
update accounts set balance = balance + 1 where id in (select (random() * 300)::int from generate_series(1, 50));
delete from accounts where id in (select (random() * 30000)::int from generate_series(1, 20));
update accounts set id = -id - (random() * 1e9)::int where id = (select (random() * 30000)::int);
"""


def test_a_table_under_writes_is_mirrored_into_an_identical_one(postgres):
    postgres.sql(
        "create table accounts (id int primary key, balance int, note text); create table copy (like accounts including all)"
    )
    postgres.sql("insert into accounts select n, n, md5(n::text) from generate_series(1, 20000) n")
    is_over, rounds = threading.Event(), []

    def write():
        while not is_over.wait(0.1):
            rounds.append(postgres.sql(WRITES))

    writer = threading.Thread(target=write)
    with cluster() as esker:
        writer.start()
        try:
            esker.do("PUT", f"{CONNECTORS}/in", postgres.connector("source", "accounts", "rows"))
            esker.do("PUT", f"{CONNECTORS}/out", postgres.connector("sink", "copy", "rows"))
            for turn in range(TURNS):
                esker.strike(f"{CONNECTORS}/{['in', 'out'][turn % 2]}", turn)
            assert writer.is_alive()
        finally:
            is_over.set()
            writer.join()
        postgres.sql("insert into accounts values (40000, 0, 'the last')")
        # A sink that has just moved repeats its last writes, so rows can be older for a moment.
        until(lambda: postgres.differences("accounts", "copy") == 0, 180)
        until(lambda: esker.do("GET", f"{CONNECTORS}/out")["backlog"] == 0, 60)
        assert postgres.differences("accounts", "copy") == 0 and len(rounds) > 20
        assert esker.do("GET", f"{CONNECTORS}/out")["dead_lettered"] == 0
