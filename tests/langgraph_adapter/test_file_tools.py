"""The paths of deepagents' file tools, wherever its backends put them."""

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend, StoreBackend
from langgraph.store.memory import InMemoryStore

from agentrewind_langgraph import RewindMiddleware, rewind_tools, rewindable
from tests.langgraph_adapter.agents import chat, task, thread
from tests.script import Call, last, read, rewind


def write(*paths):
    return [Call("write_file", {"file_path": path, "content": f"in {path}"}) for path in paths]


@pytest.fixture(params=["middleware", "rewindable"])
def run(request, model, workspace, saver):
    def run(backend, *script, config=None):
        model.script += [*script, "Done."]
        options = {"backend": backend, "checkpointer": saver, "store": InMemoryStore()}
        if request.param == "middleware":
            agent = create_deep_agent(chat(model.url), middleware=[RewindMiddleware(workspace, config)], **options)
        else:
            inner = create_deep_agent(chat(model.url), rewind_tools(config), **options)
            agent = rewindable(inner, workspace, ["model"], config)
        return agent.invoke(task(), thread())

    return run


def on_disk(workspace):
    return sorted(str(each.relative_to(workspace)) for each in workspace.rglob("*.py"))


@pytest.mark.parametrize("keep", ["/src/good.py", "src/good.py", "/src/g*", "good*", "WORKSPACE/src/good.py"])
def test_a_file_on_disk_is_kept_by_any_of_its_paths(run, model, workspace, keep):
    keep = [keep.replace("WORKSPACE", str(workspace))]
    run(FilesystemBackend(workspace, virtual_mode=True), write("/src/good.py", "/src/bad.py"), rewind(0, keep=keep))
    assert on_disk(workspace) == ["src/good.py"]
    assert "Not rewound" not in last(model.requests[-1])


@pytest.mark.parametrize("keep", ["/src/good.py", "src/good.py", "/src/g*", "good*"])
def test_a_file_in_the_state_is_kept(run, model, keep):
    result = run(StateBackend(), write("/src/good.py", "/src/bad.py"), rewind(0, keep=[keep]))
    assert [*result["files"]] == ["/src/good.py"]
    assert "Kept in the agent's state: /src/good.py." in last(model.requests[-1])


def test_a_name_in_the_state_is_no_pattern_and_one_that_matches_nothing_is_reported(run, model):
    result = run(StateBackend(), write("/app/[id].tsx", "/app/i.tsx"), rewind(0, keep=["/app/[id].tsx", "/i.tsx"]))
    assert [*result["files"]] == ["/app/[id].tsx"]
    assert "not there now: /i.tsx." in last(model.requests[-1])


def test_a_pattern_reaches_the_state_behind_a_route(run, workspace):
    backend = CompositeBackend(FilesystemBackend(workspace, virtual_mode=True), {"/notes/": StateBackend()})
    result = run(backend, write("/notes/n.py", "/notes/n.txt", "/a.py"), rewind(0, keep=["*.py"]))
    assert ([*result["files"]], on_disk(workspace)) == (["/n.py"], ["a.py"])


def test_a_kept_file_that_was_deleted_from_the_state_stays_deleted(run):
    deleting = [Call("delete", {"file_path": path}) for path in ("/old.py", "/other.py")]
    result = run(StateBackend(), write("/old.py", "/other.py"), deleting, rewind(1, keep="/old.py"))
    assert [*result["files"]] == ["/other.py"]


def test_each_route_goes_back_or_is_named_as_staying(run, model, workspace, tmp_path):
    routes = {
        "/repo/": FilesystemBackend(workspace / "sub", virtual_mode=True),
        "/outside/": FilesystemBackend(tmp_path / "outside", virtual_mode=True),
        "/memories/": StoreBackend(namespace=lambda _: ("files",)),
    }
    made = write("/repo/good.py", "/repo/bad.py", "/outside/a.py", "/memories/b.py", "/plan.md", "/junk.md")
    keep = ["/repo/good.py", "/plan.md", "/memories/b.py"]
    script = made, read(1, "/repo/bad.py"), rewind(0, keep=keep)
    result = run(CompositeBackend(StateBackend(), routes), *script, config={"tools": "all"})
    assert "in /repo/bad.py" in last(model.requests[2])
    assert (on_disk(workspace), [*result["files"]]) == (["sub/good.py"], ["/plan.md"])
    assert "still as you last left them: the files under /memories/, the files under /outside/." in last(
        model.requests[3]
    )
