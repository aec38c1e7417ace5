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
        server.process.terminate()
        assert server.process.wait(20) == 0
        log = server.log.read_text()
        assert not any(word in log for word in ("panicked", "ERROR", "did not finish")), log[-3000:]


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
