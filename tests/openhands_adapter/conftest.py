import pytest

from tests.openhands_adapter.agents import Model
from tests.openhands_adapter.chat import Chat


@pytest.fixture
def model():
    with Model() as scripted:
        yield scripted


@pytest.fixture
def start(model, workspace):
    """Makes a conversation, which is closed when the test ends."""
    chats = []

    def start(*tools, **options):
        chats.append(Chat(model, options.pop("workspace", workspace), tools, **options))
        return chats[-1]

    yield start
    for chat in chats:
        chat.conversation.close()


@pytest.fixture(params=["run", "arun"])
def mode(request):
    return request.param
