import pytest

from .rig import Esker, Mqtt


@pytest.fixture
def start(tmp_path):
    servers = []

    def started(*flags, **more):
        servers.append(Esker(tmp_path, *flags, **more))
        servers[-1].start()
        return servers[-1]

    yield started
    for server in servers:
        server.stop_without_logging("panicked", "ERROR", "did not finish")


@pytest.fixture
def esker(start):
    return start()


@pytest.fixture
def mqtt():
    clients = []

    def made(*arguments, **settings):
        clients.append(Mqtt(*arguments, **settings))
        return clients[-1]

    yield made
    for client in clients:
        client.disconnect()
