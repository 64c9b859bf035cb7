import pytest

from raycxr.data.phantoms import write_phantoms
from raycxr.storage import Location
from tests.cluster.s3 import bucket  # noqa: F401


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(Location.of(folder), 160, size=64)
    return folder
