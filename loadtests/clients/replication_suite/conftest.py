import pytest

from .region import Region


@pytest.fixture
def start(tmp_path):
    regions = []

    def started(name, *flags, **place):
        region = Region(name, tmp_path, flags, **place)
        region.start()
        regions.append(region)
        return region

    yield started
    for region in regions:
        region.kill()
        print(region.name, region.log.read_text()[-3000:])
        assert "panicked" not in region.log.read_text()


@pytest.fixture
def east(start):
    return start("east")


@pytest.fixture
def west(start):
    return start("west")
