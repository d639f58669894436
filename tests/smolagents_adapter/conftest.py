import pytest

from agentrewind_smolagents import rewindable
from tests.script import ScriptedModel
from tests.smolagents_adapter.agents import build, dialect


@pytest.fixture
def model():
    with ScriptedModel() as model:
        model.metered = True
        yield model


@pytest.fixture(params=["code", "tools"])
def kind(request):
    return request.param


@pytest.fixture
def make(kind, model, workspace):
    def make(config=None, resume=None, name=None, workspace=workspace, **options):
        return rewindable(build(kind, model.url, workspace, **options), workspace, config, resume=resume, name=name)

    return make


@pytest.fixture
def script(kind, model):
    """Sets the model's next replies, and returns the list that its requests will be added to."""

    def script(*replies):
        model.script[:], model.requests = map(dialect(kind).translate, replies), []
        return model.requests

    return script
