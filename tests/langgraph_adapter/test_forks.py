"""An agent goes on with a fork, from the store alone."""

import pytest
from langchain.agents import create_agent

from agentrewind import RewindError
from agentrewind.adapter import saved_run
from agentrewind_langgraph import RewindMiddleware
from tests.command import in_process
from tests.core.files.support import texts
from tests.langgraph_adapter.agents import chat, task, thread
from tests.script import everything, last, rewind, sh


def agent(model, workspace, saver=None, **options):
    middleware = [RewindMiddleware(workspace, shell=True, **options)]
    return create_agent(chat(model.url), middleware=middleware, checkpointer=saver)


def test_a_fork_goes_on_in_its_own_directory_with_the_lessons(model, workspace, saver, tmp_path):
    model.script += [sh("mkdir sub; cd sub"), sh("touch wrong"), rewind(1, "Not that."), sh("touch first"), "Done."]
    *_, ending = agent(model, workspace).stream(task(), stream_mode="custom")
    copy = tmp_path / "copy"
    in_process("fork", ending["run"], 1, "--to", copy, "--name", "copy", "--lesson", "Try the second way.")

    model.script += [sh("touch second"), "Done.", rewind(0, "Start again."), "Done."]
    resumed = agent(model, copy, saver, resume="copy")
    resumed.invoke({"messages": []}, thread())
    request = model.requests[5]
    assert request["messages"][:-1] == model.requests[1]["messages"]
    assert all(each in last(request) for each in ("Not that.", "Try the second way.", f"is now {copy}."))
    assert (texts(workspace), texts(copy)) == ({"sub/first": ""}, {"sub/second": ""})

    resumed.invoke(task("One more thing."), thread())
    assert everything(model.requests[7]).count("Do the task.") == 1 and last(model.requests[7]) == "One more thing."
    assert f"is now {copy}." in last(model.requests[8])
    assert (texts(workspace), texts(copy)) == ({"sub/first": ""}, {})


def test_resuming_a_run_that_is_not_there_makes_none(model, workspace):
    with pytest.raises(RewindError, match="There is no run called other"):
        agent(model, workspace, resume="other").invoke(task())
    assert saved_run("other") is None
