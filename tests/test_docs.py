"""The manual against the product: its code runs, its commands exist, and its links lead somewhere."""

import re
import subprocess
from functools import cache
from pathlib import Path
from textwrap import dedent

import pytest
import typer

from agentrewind import Run
from agentrewind._cli.main import application
from agentrewind.docker import Container
from tests.script import ScriptedModel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "suites/starter/README.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def langgraph_names(model):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver

    import agentrewind_langgraph as adapter
    from tests.langgraph_adapter.agents import chat, loop
    from tests.langgraph_adapter.hosted import Hosted

    names = {"create_agent": create_agent, "model": chat(model.url), "saver": InMemorySaver()}
    names["sandbox"] = Hosted(None)
    return names | {"builder": loop(model.url, "repo")} | {name: getattr(adapter, name) for name in adapter.__all__}


def openhands_names(model):
    from openhands.sdk import Conversation

    from agentrewind_openhands import RewindAgent
    from tests.openhands_adapter.agents import llm

    return {"Conversation": Conversation, "RewindAgent": RewindAgent, "llm": llm(model.url)}


def smolagents_names(model):
    from smolagents import CodeAgent

    from agentrewind_smolagents import rewindable
    from tests.smolagents_adapter.agents import client, code

    model.script[:], model.metered = [code("final_answer('Done.')")], True
    return {"CodeAgent": CodeAgent, "rewindable": rewindable, "model": client(model.url)}


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=f"{p.stem}-{n}") for p in PAGES for n, code in enumerate(blocks(p, "python"))]
)
def test_python_runs(code, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run("mkdir -p repo/api/venv/bin && touch repo/api/venv/bin/activate", shell=True, check=True)
    # The one example of a server must not open a port.
    code = code.replace("python -m http.server", "sleep 300")
    if "my-container" in code:
        code = code.replace("my-container", request.getfixturevalue("container").name)
    names = {"Run": Run, "Container": Container, "task": "Do the task."}
    names |= {name: [] for name in ("tools", "my_tools", "others", "messages")}
    with ScriptedModel(["Done."]) as model:
        if "CodeAgent" in code:
            names |= smolagents_names(model)
        elif re.search("Middleware|rewindable", code):
            names |= langgraph_names(model)
        if "RewindAgent" in code:
            names |= openhands_names(model)
        if code.startswith("run."):
            names["run"] = run = Run.open("example", "repo")
            request.addfinalizer(run.close)
            for _ in range(4):
                run.checkpoint()
        exec(dedent(code), names)
    if "conversation" in names:
        names["conversation"].close()
    assert len(model.requests) == bool(re.search(r"\.(invoke|run)\(", code))


@cache
def commands():
    return typer.main.get_command(application()).commands


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_and_their_options_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^|^\$ |`)agentrewind ([a-z][^`#\n]*)", text, re.M):
        words = line.split()
        command = commands()[words.pop(0)]
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        if not command.context_settings.get("ignore_unknown_options"):
            known = {option for each in command.params for option in (*each.opts, *each.secondary_opts)}
            assert set(re.findall(r"(?<!\S)--[\w-]+", line.partition(" -- ")[0])) <= known | {"--help"}, line


def test_every_command_is_in_the_manual():
    page = (ROOT / "docs/command.md").read_text()
    assert [name for name in commands() if not re.search(rf"`{name}\b", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
