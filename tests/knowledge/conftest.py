import pytest

from swarm._knowledge import open_knowledge


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture(params=["folder", "memory"])
def knowledge(request, home):
    return open_knowledge(home if request.param == "folder" else None)
