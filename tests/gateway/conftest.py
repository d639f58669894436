from contextlib import ExitStack

import pytest

from tests.gateway.support import wrapped
from tests.script import ScriptedModel, rewind, sh


@pytest.fixture(params=["chat", "responses", "anthropic"])
def wire(request):
    return request.param


@pytest.fixture
def model(wire):
    with ScriptedModel(wire=wire) as scripted:
        scripted.metered = True
        yield scripted


@pytest.fixture
def start(wire, model, workspace):
    """Starts a gateway that lasts until the test ends."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(wrapped(wire, model.url, workspace, **options))


@pytest.fixture
def gateway(start):
    return start()


@pytest.fixture
def rewound(gateway, model, workspace):
    """A client whose history has an abandoned step."""
    model.script, talker = [sh("touch good"), sh("touch bad # RUINED"), rewind(1, "LESSON"), "Done."], gateway.talker()
    talker.work("Do the task.", workspace)
    return talker
