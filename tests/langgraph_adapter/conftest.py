import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.langgraph_adapter import agents
from tests.script import ScriptedModel


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def saver():
    return InMemorySaver()


@pytest.fixture(params=[agents.with_middleware, agents.own_graph], ids=["middleware", "rewindable"])
def build(request):
    return request.param


@pytest.fixture
def graph(build, model, workspace, saver):
    return build(model.url, workspace, saver)
