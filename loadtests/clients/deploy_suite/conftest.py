import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from security_suite.rig import s3_server

from .machine import Machine
from .tofu import ROOT


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    """Runs the binary, and is quicker to pack and to hash."""
    path = tmp_path_factory.mktemp("launcher") / "esker"
    path.write_text(f'#!/bin/sh\nexec {os.environ["ESKER_BINARY"]} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture(scope="session")
def archive(launcher):
    return Path(subprocess.check_output([ROOT / "deploy/build-archive", launcher.parent, launcher], text=True).strip())


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def bucket(tmp_path, stack):
    """The variables with which a node reaches s3://records."""
    return stack.enter_context(s3_server(tmp_path, "records"))


@pytest.fixture
def new_machine(tmp_path, stack):
    def new(name, address, environment):
        machine = Machine(tmp_path / name, address, environment)
        stack.callback(machine.destroy)
        return machine

    return new
