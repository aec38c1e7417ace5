import uuid

import pytest

from .rig import Esker, connect


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def esker(tmp_path_factory):
    server = Esker(tmp_path_factory.mktemp("pulsar"))
    yield server
    server.stop()


@pytest.fixture
def client(esker):
    client = connect(esker.service_url)
    yield client
    client.close()


@pytest.fixture
def topic():
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(params=["hot", "cold"])
def settle(request, esker):
    """Call it once a topic has its records. In the cold run it moves them to Parquet."""
    return esker.offload if request.param == "cold" else lambda topic: None
