"""What OpenHands keeps outside the events and the files."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from openhands.sdk import AgentContext, Tool
from openhands.sdk.skills import KeywordTrigger, PathTrigger, Skill
from openhands.sdk.subagent import register_agent_if_absent
from openhands.tools.file_editor import FileEditorTool
from openhands.tools.task import TaskToolSet
from openhands.tools.task_tracker import TaskTrackerTool

from agentrewind_openhands import RewindAgent
from tests.boxes import require
from tests.openhands_adapter.chat import terminal, typed
from tests.script import Call, everything, last, meanwhile, rewind

pytestmark = pytest.mark.web_app


def test_the_editors_undo_history(start, workspace):
    def edit(command, **more):
        return Call("file_editor", {"command": command, "path": str(workspace / "f"), **more})

    def replace(old, new):
        return edit("str_replace", old_str=old, new_str=new)

    (workspace / "f").write_text("one\n")
    chat = start(Tool(name=FileEditorTool.name), stuck_detection=False)
    chat.play(replace("one", "two"), replace("two", "three"), replace("three", "four"), rewind(1), "Done.")
    requests = chat.play(edit("undo_edit"), edit("undo_edit"), "Done.")
    assert (workspace / "f").read_text() == "one\n"
    assert "No edit history" in last(requests[2])
    chat.play(edit("undo_edit"), "Done.", say="/rewind 3")
    assert (workspace / "f").read_text() == "three\n"


def test_a_kept_file_keeps_its_undo_history(start, workspace):
    (workspace / "f").write_text("one\n")
    edits = [{"command": "insert", "insert_line": 1, "new_str": text} for text in ("two", "three")]
    two, three, undo = (
        Call("file_editor", {"path": str(workspace / "f"), **each}) for each in [*edits, {"command": "undo_edit"}]
    )
    start(Tool(name=FileEditorTool.name)).play(two, three, rewind(1, keep=["f"]), undo, "Done.")
    assert (workspace / "f").read_text() == "one\ntwo\n"


def test_the_task_list(start, tmp_path):
    def plan(title):
        return Call("task_tracker", {"command": "plan", "task_list": [{"title": title, "status": "todo"}]})

    view = Call("task_tracker", {"command": "view"})
    chat = start(Tool(name=TaskTrackerTool.name), persistence_dir=tmp_path / "saved")
    requests = chat.play(plan("GOOD"), plan("BAD"), rewind(1), view, "Done.")
    assert "GOOD" in last(requests[4])
    assert [task["title"] for task in json.loads(Path(chat.state.persistence_dir, "TASKS.json").read_text())] == [
        "GOOD"
    ]
    assert "No task list found" in last(chat.play(rewind(0, "Again."), view, "Done.")[2])


def test_a_skill_that_was_activated_later_can_be_activated_again(start):
    skill = Skill(name="tea", content="STEEP IT", description="Tea.", trigger=KeywordTrigger(keywords=["tea"]))
    chat = start(agent={"agent_context": AgentContext(skills=[skill])})
    chat.play("Done.")
    requests = chat.play(rewind(0), "Done.", say="Make tea.")
    assert ["STEEP IT" in everything(request) for request in requests] == [True, False]
    assert "STEEP IT" in everything(chat.play("Done.", say="More tea.")[0])
    chat.play(rewind(4, "Again."), "Done.")
    assert chat.state.activated_knowledge_skills == ["tea"]


def test_invoked_skills_and_path_rules(start, workspace):
    invoked = Skill(name="tea", content="STEEP IT", description="Tea.", is_agentskills_format=True)
    rule = Skill(name="python", content="USE TYPES", trigger=PathTrigger(paths=["*.py"]))
    chat = start(Tool(name=FileEditorTool.name), agent={"agent_context": AgentContext(skills=[invoked, rule])})
    create = Call("file_editor", {"command": "create", "path": str(workspace / "a.py"), "file_text": ""})
    requests = chat.play(Call("invoke_skill", {"name": "tea"}), create, rewind(0), create, "Done.")
    assert "USE TYPES" in last(requests[2])
    assert "USE TYPES" in last(requests[4])
    assert chat.state.invoked_skills == []


def test_an_agents_own_state(start):
    chat = start(mode="arun")
    chat.state.agent_state = {"phase": "early"}
    chat.play(meanwhile(lambda: chat.state.agent_state.update(phase="late", more=1), rewind(0)), "Done.")
    assert chat.state.agent_state.keys() == {"phase", "agentrewind"}
    assert chat.state.agent_state["phase"] == "early"


def test_a_subagents_files_and_processes_are_the_runs(start, workspace, tmp_path):
    register_agent_if_absent("helper", lambda llm: RewindAgent(llm=llm, tools=[terminal()]), "Helps.")
    requests = start(Tool(name=TaskToolSet.name)).play(
        Call("task", {"prompt": "Help.", "subagent_type": "helper"}),
        typed("touch x; setsid sh -c 'echo $$ > ../pid; exec sleep 300' &"),
        rewind(0),
        "Helped.",
        meanwhile(lambda: (tmp_path / "ran").write_text(str(psutil.pid_exists(pid(tmp_path)))), rewind(0)),
        "Done.",
    )
    assert "Only the main agent can rewind" in last(requests[3])
    assert (tmp_path / "ran").read_text() == "True"
    assert "sleep 300" in last(requests[5])
    assert not list(workspace.iterdir())


def pid(tmp_path):
    return int((tmp_path / "pid").read_text())


def test_the_memory_says_that_the_browser_stays(start, workspace):
    require(not shutil.which("chromium") and "needs chromium")
    from openhands.tools.browser_use import BrowserToolSet

    (workspace / "page.html").write_text("<p>LEFT OPEN</p>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=workspace)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        visit = Call("browser_navigate", {"url": f"http://127.0.0.1:{site.server_port}/page.html"})
        tools = Tool(name=BrowserToolSet.name, params={"enable_default_extensions": False})
        requests = start(tools).play(rewind(0, "A"), visit, rewind(0, "B"), Call("browser_get_content", {}), "Done.")
        site.shutdown()
    assert "browser" not in last(requests[1])
    assert "The browser was not rewound" in last(requests[3])
    assert "LEFT OPEN" in last(requests[4])
