"""A data directory and its bucket, as a release left them. With ESKER_WRITE_FIXTURE=NAME, a missing one is written."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from .rig import CONNECTORS, Worker, module, topic
from .test_sql import HOURLY, at, hours

FIXTURES = Path(__file__).with_name("fixtures")
NAMES = {file.name.removesuffix(".tar.gz") for file in FIXTURES.glob("*.tar.gz")} | {
    os.environ.get("ESKER_WRITE_FIXTURE", "v1")
}
SINK = {"type": "files_sink", "topic": "t", "paused": True}


def write(archive, directory):
    """Half of it is in the bucket, and half in the journal."""
    directory.mkdir()
    esker = Worker(directory, "--allow-bucket", directory.as_uri())
    esker.start()
    esker.deploy("hourly", sql=HOURLY)
    esker.deploy("words", wasm_base64=module("split"), inputs=["lines"], parallelism=2)
    esker.deploy("out", url=(directory / "out").as_uri(), **SINK)
    for count, time in enumerate(["10:00", "11:00"], 1):
        esker.run("cluster", "offload")
        at(esker, (time, count))
        esker.say("lines", ["a b a"], key="k")
        esker.reaches("hourly", read=count)
        esker.reaches("words", read=count)
    esker.kill()
    with tarfile.open(archive, "w:gz") as packed:
        for folder in "default", "default-bucket":
            packed.add(directory / folder, folder)


@pytest.mark.parametrize("name", sorted(NAMES))
def test_what_a_release_has_stored_opens_and_goes_on(name, tmp_path):
    archive = FIXTURES / f"{name}.tar.gz"
    if os.environ.get("ESKER_WRITE_FIXTURE") == name and not archive.exists():
        write(archive, tmp_path / "writing")
    esker = Worker(tmp_path)
    shutil.unpack_archive(archive, tmp_path, filter="data")
    esker.start()
    try:
        at(esker, ("11:30", 4), ("12:00", 8))
        esker.say("lines", ["a"], key="k")
        esker.reaches("hourly", read=4, written=2)
        esker.reaches("words", read=3, written=7)
        assert (hours(esker), esker.state("words")) == ([("10", 1, 1), ("11", 2, 6)], {"a": 5, "b": 2})
        assert esker.got("words") == list("abaabaa") and len(esker.records(topic("t"))) == 4
        assert {"type": "files_sink", "state": "paused", "backlog": 4}.items() <= esker.do(
            "GET", f"{CONNECTORS}/out"
        ).items()
    finally:
        esker.kill()
