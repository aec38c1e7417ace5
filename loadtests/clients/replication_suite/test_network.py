"""Clusters in network namespaces, 100 ms of round trip apart."""

import itertools
import json
import os
import random
import time
from pathlib import Path

import pytest
from security_suite.rig import until

from .network import Network
from .region import T, settle


@pytest.fixture
def network(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("NO_PROXY", "10.77.0.0/16")
    with Network() as network:
        network.open()
        yield network


def meshed(network, start, *names):
    regions = [start(name, "--insecure", "--segment-size", "4MiB", **network.add_host(name)) for name in names]
    for region in regions:
        others = [other for other in regions if other is not region]
        region.replicate_to(*others, url=lambda other, it=region: network.connect(it, other, 0.05), insecure=True)
    return regions


def test_three_clusters_converge_after_partitions(network, start):
    regions, chance = meshed(network, start, "east", "west", "north"), random.Random(1)
    ways, topics, written = list(itertools.permutations(regions, 2)), [f"{T}{n}" for n in range(3)], 0
    for _ in range(6):
        cut = chance.sample(ways, chance.randint(2, 6))
        for step in range(4):
            for region, topic in itertools.product(regions, topics):
                region.append(([region.name, written + n] for n in range(50)), topic)
            written += 50
            # While requests and answers are under way.
            for way in cut if step == 1 else ():
                network.cut(*way)
            time.sleep(chance.uniform(0, 0.3))
        assert not any(source.link(target)["caught_up"] for source, target in cut)
        for way in cut:
            network.mend(*way)
    settle(*regions)
    for region, topic in itertools.product(regions, topics):
        values = region.values(topic)
        assert len(values) == 3 * written
        for origin in regions:
            assert [n for name, n in values if name == origin.name] == list(range(written))


def test_a_log_written_half_in_each_of_two_clusters_is_whole_in_both_after_a_cut(network, start):
    """With ESKER_FLIGHTS, the log is that file."""
    if path := os.environ.get("ESKER_FLIGHTS"):
        lines = [line for line in Path(path).read_text("utf-8-sig").splitlines() if line.strip()]
    else:
        lines = [json.dumps({"flight": n, "tailnum": f"N{n % 97}" if n % 50 else None}) for n in range(20_000)]
    east, west = meshed(network, start, "east", "west")
    halves = {east: lines[0::2], west: lines[1::2]}
    for tenth in range(10):
        for region, half in halves.items():
            body = "\n".join(half[len(half) * tenth // 10 : len(half) * (tenth + 1) // 10]).encode()
            as_lines = {"content-type": "application/x-ndjson"}
            region.do("POST", f"{T}/records?key_field=tailnum", data=body, headers=as_lines)
        for way in itertools.permutations(halves):
            if tenth == 3:
                until(lambda way=way: way[0].link(way[1])["lag_records"] < len(lines) // 5)
                network.cut(*way)
            if tenth == 6:
                assert way[0].link(way[1])["lag_records"] >= len(lines) // 10
                network.mend(*way)
    settle(east, west)
    for region in halves:
        records = region.records()
        assert len(records) == len(lines)
        for origin, half in halves.items():
            own = [it["value"] for it in records if it.get("origin", {}).get("cluster", region.name) == origin.name]
            assert own == [json.loads(line) for line in half]
