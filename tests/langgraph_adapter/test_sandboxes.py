"""A deep agent in a sandbox that only its backend can reach."""

import asyncio
from itertools import pairwise

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, LocalShellBackend, StateBackend
from deepagents.backends.protocol import FileDownloadResponse, FileUploadResponse

from agentrewind import RewindError
from agentrewind._sandbox.remote import pipe
from agentrewind_langgraph import RewindMiddleware, Sandbox, rewind_tools, rewindable
from tests.boxes import BARE
from tests.langgraph_adapter.agents import chat, task, thread
from tests.langgraph_adapter.hosted import Hosted
from tests.script import Call, last, meanwhile, rewind

pytestmark = pytest.mark.container

LISTING = "find . -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs cat | md5sum"
# Random, so that compression spares no transfer.
THOUSAND = "for n in $(seq 20); do mkdir -p src/d$n; head -c 50000 /dev/urandom | split -b 1000 - src/d$n/module_; done"
OURS = "find /dev/shm /tmp -name '.agentrewind*'"


def execute(command):
    return Call("execute", {"command": command})


def deep_agent(model, backend, saver=None, workspace=None, config=None):
    middleware = [RewindMiddleware(workspace or backend, config)]
    return create_deep_agent(chat(model.url), backend=backend, middleware=middleware, checkpointer=saver)


def test_a_step_takes_two_round_trips_and_a_rewind_of_a_thousand_files_ten(container, model):
    container.sh(f"git init -q; {THOUSAND}; cp -al src/d1 was_directory")
    container.sh("for n in 1 2 3; do head -c 1100000 /dev/urandom >was_directory/$n; done")
    backend, counts, listings = Hosted(container), [], []

    def look():
        counts.append(len(backend.calls))
        listings.append(container.sh(LISTING))

    steps = [
        execute("echo one >a; echo two >b; sleep 61 >/dev/null 2>&1 &"),
        execute("head -c 3000000 /dev/urandom >large; echo three >>a"),
        execute(f"{THOUSAND}; rm -r a was_directory; mkdir new; touch new/x; sleep 62 >/dev/null 2>&1 &"),
        rewind(2),
        "Done.",
    ]
    model.script += [meanwhile(look, each) for each in steps]
    deep_agent(model, backend).invoke(task())

    # Less the agent's own command.
    small, large, _, back = (after - before - 1 for before, after in pairwise(counts))
    assert (small, large) == (1, 2)
    assert back + 1 <= 10
    assert {"upload", "download"} <= {method for method, _ in backend.calls[counts[0] :]}
    assert listings[4] == listings[2] != listings[3]
    assert container.sh("pgrep -a sleep | grep -o '6[12]$'") == "61"
    assert container.sh(f'for n in $(seq 50); do [ -z "$({OURS})" ] || sleep 0.1; done; {OURS}') == ""


class AsyncOnly(Hosted):
    """As open-swe's is. It has no id until it has been used."""

    def __init__(self, box):
        self._inner, self.is_connected = Hosted(box), False

    @property
    def id(self):
        assert self.is_connected
        return self._inner.id

    async def aexecute(self, command, *, timeout=None):
        self.is_connected = True
        return await asyncio.to_thread(self._inner.execute, command, timeout=timeout)

    async def aupload_files(self, files):
        return await asyncio.to_thread(self._inner.upload_files, files)

    async def adownload_files(self, paths):
        return await asyncio.to_thread(self._inner.download_files, paths)

    execute = upload_files = download_files = None


def test_more_is_covered_on_request_and_through_async_methods_alone(container, model):
    backend = CompositeBackend(AsyncOnly(container), {"/notes/": StateBackend()})
    model.script += [execute("touch made /opt/made /srv/made /srv/log"), rewind(0), "Done."]
    workspace = Sandbox(backend, ["/srv"], protect=["/srv/log"])
    asyncio.run(deep_agent(model, backend, workspace=workspace).ainvoke(task()))
    assert container.sh("find /work /opt /srv -type f").split() == ["/opt/made", "/srv/log"]
    assert "still as you last left them: the sandbox's files outside /work and /srv." in last(model.requests[2])


def test_a_thread_whose_sandbox_has_expired_goes_on_in_its_new_one(start_container, model, saver):
    boxes = {"1": start_container(), "2": start_container()}

    def invoke(name, *script):
        model.script += [*script, "Done."]
        backend = Hosted(boxes[name])
        deep_agent(model, backend, saver, lambda thread_id: Hosted(boxes[thread_id])).invoke(task(), thread(name))

    invoke("1", execute("echo first >a"), execute("echo second >>a; ln -s a link; chmod 700 a"))
    invoke("2", execute("touch other"))
    before = boxes["1"].sh(LISTING)
    boxes["1"].remove()
    boxes["1"] = start_container()
    boxes["1"].sh("touch from_the_image")
    invoke("1")
    assert boxes["1"].sh(LISTING) == before
    assert "a new sandbox. The files in /work have been brought there, as they were when" in last(model.requests[-1])
    invoke("1", rewind(1))
    assert boxes["1"].sh("ls; cat a").split() == ["a", "first"]
    assert boxes["2"].sh("ls") == "other"


def test_a_sandbox_that_is_replaced_in_a_step_gets_the_files_before_the_next(start_container, model, saver):
    backend = Hosted(start_container())

    def replace():
        backend.box.remove()
        backend.box = start_container()

    model.script += [
        execute("echo first >a"),
        meanwhile(replace, execute("touch lost")),
        execute("ls; sleep 62 >/dev/null 2>&1 &"),
        "Done.",
        rewind(1),
        "Done.",
    ]
    agent = deep_agent(model, backend, saver)
    agent.invoke(task(), thread())
    assert "as they were before your last step" in last(model.requests[2])
    assert last(model.requests[3]).startswith("a\n[")
    agent.invoke(task("Go on."), thread())
    assert "new sandbox" not in last(model.requests[4])
    assert "now stopped: sleep 62" in last(model.requests[5])


class Flaky(Hosted):
    """Calls `before` ahead of each of AgentRewind's own commands."""

    before = staticmethod(lambda: None)

    def execute(self, command, *, timeout=None):
        if "agentrewind<" in command:
            self.before()
        return super().execute(command, timeout=timeout)


def test_an_expiry_that_a_checkpoint_finds_and_a_move_that_fails_lose_no_file(start_container, model, saver):
    backend, fresh, failures = Flaky(start_container()), [start_container(), start_container()], []

    def replace():
        backend.box, backend.before = fresh.pop(), lambda: failures and failures.pop() / 0

    def replace_with_one_that_is_booting():
        failures.extend([1, 1])
        replace()

    model.script += [
        execute("touch a"),
        meanwhile(lambda: setattr(backend, "before", replace), execute("touch lost")),
        execute("touch b; ls"),
        meanwhile(replace_with_one_that_is_booting, execute(":")),
        "Done.",
    ]
    agent = deep_agent(model, backend, saver)
    with pytest.raises(RewindError):
        agent.invoke(task(), thread())
    assert "new sandbox" in last(model.requests[2]) and last(model.requests[3]).startswith("a\nb\n[")
    agent.invoke(task("Go on."), thread())
    assert backend.box.sh("ls").split() == ["a", "b"]


def test_a_rewind_whose_writes_are_cut_off_is_taken_back_and_says_what_it_had_stopped(container, model):
    container.sh("head -c 100000 /dev/urandom >data")
    backend = Flaky(container)

    def fail_once_after_an_upload():
        if backend.calls[-1][0] == "upload":
            del backend.before
            raise ConnectionError

    asking = meanwhile(lambda: setattr(backend, "before", fail_once_after_an_upload), rewind(0))
    model.script += [execute("echo new >data; touch added; sleep 62 >/dev/null 2>&1 &"), asking, "Done."]
    deep_agent(model, backend).invoke(task())
    assert "these processes had been stopped by then: sleep 62." in last(model.requests[2])
    assert container.sh("ls; cat data").split() == ["added", "data", "new"]


def test_a_persons_change_between_turns_is_kept_in_a_rewindable_graph(container, model, saver):
    backend = Hosted(container)
    inner = create_deep_agent(chat(model.url), rewind_tools(), backend=backend, checkpointer=saver)
    graph = rewindable(inner, backend, at=["model"])
    model.script += [Call("write_file", {"file_path": "/work/made", "content": "x"}), "Done.", rewind(0), "Done."]
    graph.invoke(task(), thread())
    container.sh("test -e made; touch mine")
    graph.invoke(task("Go on."), thread())
    assert container.sh("ls") == "mine"


class NoTransfers(Hosted):
    """Its uploads land elsewhere, as those of a backend with virtual paths do, and its downloads fail."""

    def upload_files(self, files):
        return [FileUploadResponse(path) for path, _ in files]

    def download_files(self, paths):
        return [FileDownloadResponse(path, None, "permission_denied") for path in paths]


def test_it_does_without_transfers_and_waits_out_slow_work_in_short_commands(container, model, monkeypatch):
    monkeypatch.setattr(pipe, "_SECONDS_IN_A_COMMAND", 0.5)
    container.sh("head -c 100000 /dev/urandom >data")
    before = container.sh(LISTING)
    # It takes the two seconds that a process gets to end, which is longer than a command may last.
    stubborn = "(trap '' TERM; sleep 62) >/dev/null 2>&1 &"
    model.script += [execute(f"rm data; {stubborn}"), rewind(0), "Done."]
    deep_agent(model, NoTransfers(container, seconds=1.8)).invoke(task())
    assert "now stopped" in last(model.requests[2])
    assert container.sh(LISTING) == before


def test_an_agent_that_is_not_root_may_empty_tmp_and_kill_python_in_an_image_with_none(start_container, model):
    box = start_container(image=BARE)
    box.sh("head -c 100000 /dev/urandom >data; chown -R nobody .")
    before = box.sh(LISTING)
    model.script += [execute("find /tmp -mindepth 1 -delete; rm data"), execute("kill -9 -1"), rewind(0), "Done."]
    deep_agent(model, Hosted(box, user="nobody")).invoke(task())
    assert box.sh(LISTING) == before


def test_a_backend_on_this_machine_is_its_directory(workspace, model):
    class Wrapped(Hosted):
        id = "here"

        def execute(self, command, *, timeout=None):
            return local.execute(command)

    local = LocalShellBackend(workspace, virtual_mode=True, inherit_env=True)
    for backend in (local, Wrapped(None)):
        model.script += [execute("touch made"), rewind(0), "Done."]
        deep_agent(model, backend).invoke(task())
        assert "Files removed: made" in last(model.requests[-1])
        assert not [*workspace.iterdir()]


def test_a_sandbox_that_cannot_be_covered_says_why(start_container, model):
    box, other = start_container(), start_container()
    with pytest.raises(RewindError, match="a sandbox that is not the workspace"):
        deep_agent(model, Hosted(box), workspace=Hosted(other)).invoke(task())
    with pytest.raises(RewindError, match="StateBackend is not a sandbox backend"):
        deep_agent(model, StateBackend()).invoke(task())
    box.directory = "/"
    with pytest.raises(RewindError, match=r"start in /\. Name the agent's directory"):
        deep_agent(model, Hosted(box)).invoke(task())
    box.remove()
    with pytest.raises(RewindError, match=r"Cannot reach the sandbox.*No such container"):
        deep_agent(model, Hosted(box)).invoke(task())
    assert not model.requests
