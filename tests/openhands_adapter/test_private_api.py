"""An SDK that has changed inside is refused before the first model call, with the versions that are tested."""

import runpy

import pytest
from openhands.sdk import Agent, BaseConversation, LocalConversation, Tool
from openhands.tools.file_editor import FileEditorTool

from agentrewind import RewindError
from agentrewind_openhands import _private
from tests.openhands_adapter.chat import terminal

pytestmark = pytest.mark.web_app


@pytest.mark.parametrize(
    ("owners", "name"), [([LocalConversation, BaseConversation], "navigate_to"), ([Agent], "_execute_action_event")]
)
def test_a_missing_method_is_found_on_import(monkeypatch, owners, name):
    for owner in owners:
        monkeypatch.delattr(owner, name)
    with pytest.raises(RewindError, match=f"{name}.*tested with openhands-sdk 1.34.0 and "):
        runpy.run_path(_private.__file__)


@pytest.mark.parametrize(("tool", "name"), [("terminal", "_terminal_type"), ("file_editor", "_history_manager")])
def test_a_missing_attribute_is_found_as_the_turn_opens(start, model, store, tool, name):
    chat = start(terminal("subprocess"), Tool(name=FileEditorTool.name))
    chat.conversation.send_message("Do the task.")
    executor = chat.conversation.agent.tools_map[tool].executor
    delattr(getattr(executor, "editor", executor), name)
    with pytest.raises(RewindError, match=f"{name}.*tested with openhands-sdk"):
        chat.play(say=None)
    assert not model.requests
    assert not store.exists()
