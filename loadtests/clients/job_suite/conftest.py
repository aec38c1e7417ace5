import pytest

from .rig import Worker, postgres_server


@pytest.fixture
def start(tmp_path):
    servers = []

    def started(*flags):
        directory = tmp_path / f"server-{len(servers)}"
        directory.mkdir()
        servers.append(Worker(directory, *flags))
        servers[-1].start()
        return servers[-1]

    yield started
    for server in servers:
        server.stop_without_logging("panicked at s", "ERROR", "for tests")


@pytest.fixture
def esker(start, tmp_path):
    return start("--allow-host", "127.0.0.1", "--allow-bucket", (tmp_path / "files").as_uri())


@pytest.fixture
def postgres():
    with postgres_server() as database:
        yield database
