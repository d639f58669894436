"""A LangGraph that has changed inside is named before anything runs."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ShellToolMiddleware
from langgraph._internal import _config
from langgraph.pregel._loop import SyncPregelLoop

from agentrewind import RewindError
from agentrewind_langgraph import RewindMiddleware
from tests.langgraph_adapter.agents import chat, task, with_middleware

TESTED = r"It is tested with langgraph \d.*, langchain \d"


def test_a_missing_name_is_refused_as_the_agent_is_built(build, model, workspace, saver, monkeypatch):
    monkeypatch.delattr(_config, "merge_configs")
    with pytest.raises(RewindError, match=f"merge_configs.*{TESTED}"):
        build(model.url, workspace, saver)


def test_a_loop_that_is_out_of_reach_is_refused(model, workspace, monkeypatch):
    monkeypatch.setattr(SyncPregelLoop, "accept_push", staticmethod(lambda *_: None))
    with pytest.raises(RewindError, match=f"schedule_task.*{TESTED}"):
        with_middleware(model.url, workspace, None).invoke(task())
    assert not model.requests


def test_a_missing_attribute_is_refused_before_the_first_model_call(model, workspace):
    session = ShellToolMiddleware(workspace)
    del session._workspace_root
    with pytest.raises(RewindError, match=f"_workspace_root.*{TESTED}"):
        create_agent(chat(model.url), middleware=[RewindMiddleware(workspace), session]).invoke(task())
    assert not model.requests
