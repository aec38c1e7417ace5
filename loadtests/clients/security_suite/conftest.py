import pytest

from .rig import Authority


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path, "authority")
