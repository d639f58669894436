import pytest

from tests.core.run.scene import Scene


@pytest.fixture
def scene(workspace, store):
    return Scene(workspace, store)
