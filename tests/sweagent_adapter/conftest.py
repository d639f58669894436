import pytest

from tests.script import ScriptedModel
from tests.sweagent_adapter import containers


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def labelled(tmp_path):
    """Options for `docker run`. The containers that have them are removed when the test ends."""
    yield containers.options(tmp_path)
    containers.remove(tmp_path)


@pytest.fixture
def server(labelled):
    """A SWE-ReX server of which an agent knows only the address."""
    containers.require_rex()
    return containers.Server(labelled)
