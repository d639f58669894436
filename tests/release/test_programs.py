"""The release's examples, and what its docs show, work on the present code."""

import os
import re

import pytest

from agentrewind import RewindConfig
from tests.command import agentrewind
from tests.release import agents
from tests.release.fixtures import GROUP
from tests.script import Call, ScriptedModel, last, rewind, sh

pytestmark = GROUP

DOCUMENTED = {
    "agentrewind": "RewindConfig RewindError Run",
    "agentrewind.adapter": "Context Message Remote Shell Verdict clip move printable saved_run tool_schemas",
    "agentrewind.docker": "Container move",
    "agentrewind.plugins": "CheckResult Effect Event Part Stall Step hookimpl register unregister",
    "agentrewind_bench": "Turn",
    "agentrewind_langgraph": "RewindMiddleware rewind_tools rewindable",
    "agentrewind_openhands": "RewindAgent rewind_tools",
    "agentrewind_openhands.activate": "",
    "agentrewind_sweagent.mini": "InteractiveRewindAgent RewindAgent",
}
"""All but `Recovery` and its `Change`, which CHANGELOG.md replaces."""

# What the docs' snippets take for granted.
GIVEN = """
import sys
from agentrewind import Run
from tests.release import agents
task, tools, my_tools, others, messages = "Do the task.", [], [], [], []
"""
GIVEN_FOR = {
    "Middleware|rewindable": """
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from agentrewind_langgraph import RewindMiddleware, rewind_tools, rewindable
model, builder, saver = agents.chat(sys.argv[1]), agents.loop(sys.argv[1]), InMemorySaver()
""",
    "RewindAgent": """
from openhands.sdk import Conversation
from agentrewind_openhands import RewindAgent
llm = agents.llm(sys.argv[1])
""",
    r"\Arun\.": """
run = Run.open("example", "repo")
for _ in range(4):
    run.checkpoint()
""",
}


@pytest.fixture
def pages(release):
    return [page.read_text() for page in (release.source / "README.md", *release.source.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("own_loop.py", r"Regenerating deletes the fixtures\..*\['fix.py', 'fixtures.json'\]\n$"),
        ("two_approaches.py", r"^{'round': True, 'truncate': False}\n.*NotImplementedError"),
        ("database_part.py", r"`database` is back as it was then\.\n\[\('tea',\), \('cake',\)\]\n$"),
    ],
    ids=["own_loop", "two_approaches", "database_part"],
)
def test_an_example_without_a_model(release, present, name, printed):
    assert re.search(printed, present.run(release.source / "examples" / name).stdout, re.S)


@pytest.mark.parametrize(
    ("name", "model_name", "mistake"),
    [
        ("langgraph_agent.py", "scripted", Call("write_file", {"file_path": "/junk", "content": "x"})),
        ("langgraph_graph.py", "scripted", sh("touch junk")),
        ("openhands_sdk.py", "openai/scripted", Call("terminal", {"command": "touch junk"})),
    ],
    ids=["langgraph_agent", "langgraph_graph", "openhands_sdk"],
)
def test_an_example_agent_rewinds(release, present, workspace, store, name, model_name, mistake):
    with ScriptedModel([mistake, rewind(0), "Done."]) as model:
        variables = {"OPENAI_BASE_URL": model.url, "LLM_BASE_URL": model.url, "AGENTREWIND_STORE": store}
        keys = {"OPENAI_API_KEY": "none", "LLM_API_KEY": "none"}
        present.run(release.source / "examples" / name, workspace, model_name, agents.TASK, **variables, **keys)
    assert "junk" in last(model.requests[2])
    assert not os.listdir(workspace)


def test_the_example_config_and_every_documented_key_are_known(release):
    assert RewindConfig.from_yaml(release.source / "examples/rewind.yaml").max_rewinds == 5
    table = (release.source / "docs/configuration.md").read_text().partition("A check is")[0]
    keys = set(re.findall(r"^\| `(\w+)` \|", table, re.M))
    assert len(keys) == 14 and keys <= RewindConfig.model_fields.keys()


def test_the_documented_names_can_be_imported(present, tmp_path):
    lines = [f"import {module}" for module in DOCUMENTED]
    lines += [f"from {module} import {name}" for module, names in DOCUMENTED.items() for name in names.split()]
    (tmp_path / "names.py").write_text("\n".join([*lines, "print('imported')"]))
    assert present.run(tmp_path / "names.py").stdout.endswith("imported\n")


def test_the_snippets_that_need_no_container_run(pages, present, tmp_path):
    snippets = [code for page in pages for code in re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)]
    snippets = [code for code in snippets if "Container(" not in code]
    assert len(snippets) == 9
    for number, code in enumerate(snippets):
        top = tmp_path / str(number)
        (top / "repo/api/venv/bin").mkdir(parents=True)
        (top / "repo/api/venv/bin/activate").touch()
        given = GIVEN + "".join(more for pattern, more in GIVEN_FOR.items() if re.search(pattern, code))
        # The one example of a server must not open a port.
        (top / "snippet.py").write_text(given + code.replace("python -m http.server", "sleep 300"))
        with ScriptedModel(["Done."]) as model:
            present.run(top / "snippet.py", model.url, cwd=top, AGENTREWIND_STORE=top / "store")
        assert len(model.requests) == bool(re.search(r"\.(invoke|run)\(", code)), code


def test_the_documented_commands_and_options_exist(pages):
    options = {}
    for line in re.findall(r"(?:^|^\$ |`)agentrewind ([a-z][^`#\n]*)", "\n".join(pages).replace("\\\n", " "), re.M):
        words = line.split()
        command = tuple(words[: 2 if words[0] in ("bench", "openhands") else 1])
        # These two pass their options on to the agent.
        if words[0] not in ("sweagent", "mini"):
            options.setdefault(command, set()).update(re.findall(r"(?<!\S)--[\w-]+", line))
    assert len(options) > 15
    for command, shown in options.items():
        assert shown <= set(re.findall(r"--[\w-]+", agentrewind(*command, "--help").stdout)), command
