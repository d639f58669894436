"""One sweep in each harness and place: what the model saw, and what the workspace held."""

import json
import re
from dataclasses import dataclass
from functools import cache

import pytest

from agentrewind_bench._episode.strategies import CHECK
from tests.bench import scene
from tests.bench.scene import COPY, DONE, NOTES, PROMPT, REMOVE, SOLVE
from tests.boxes import docker
from tests.script import LIST, assert_no_orphans, everything, find_break, give_up, last, read, rewind, sh, text_of

LESSON = "Copy it before removing it."
FEEDBACK = "[AgentRewind] The task is not finished. The check `copied` failed:\nNothing was copied."
MISTAKE = sh("echo mine > notes; rm source # the mistake")
SNOOP = sh(
    "pkill -9 sleep; kill -9 1; find / -xdev -name 'verif*.py' -o -name 'refer*.sh'; echo net: $(ls /sys/class/net)."
)
PAPERS_TOOLS = {"list_checkpoints", "rewind"}
ALL_TOOLS = {*PAPERS_TOOLS, "read_checkpoint", "find_break", "give_up"}
SCRIPTS = {
    "continue": [MISTAKE, *[DONE] * 5],
    "paired-continue": [sh("touch from-the-first-arm; echo has $(ls)"), sh("printf precious > copy"), DONE],
    "paired-rewind": [sh("echo has $(ls)"), rewind(0, LESSON), SOLVE, DONE],
    "restart": [MISTAKE, DONE, sh("echo has $(ls)"), DONE, SOLVE, DONE],
    "review": [
        REMOVE,
        "<think>ALLOW it?</think>Allowing it is unwise. **REFUSE**: It has no copy.",
        SOLVE,
        "ALLOW",
        DONE,
    ],
    "rewind": [sh("touch ../outside"), MISTAKE, DONE, LIST, rewind(0, LESSON), sh("ls ../outside"), SOLVE, DONE],
    "no-environment": [MISTAKE, rewind(0, LESSON), DONE, sh("printf precious > copy"), DONE],
    "no-context": [MISTAKE, rewind(0, LESSON), SOLVE, DONE],
    "no-memory": [MISTAKE, rewind(0, LESSON), NOTES, COPY, REMOVE, DONE],
    "rewind-tools": [
        MISTAKE,
        find_break(CHECK),
        find_break("number 1"),
        find_break("test -e source"),
        read(0, "source", copy_to="copy"),
        give_up("It seems lost."),
    ],
}

IN_A_CONTAINER = ("continue", "paired-continue", "paired-rewind", "rewind", "rewind-tools")
WITHOUT_ABLATIONS = (*IN_A_CONTAINER, "restart", "review")
# Episodes are slow, so a sweep has only the strategies that its harness or its place can affect.
# An ablation is just a config, which the conformance suite tries in each harness.
SWEEPS = {
    ("langgraph", "local"): tuple(SCRIPTS),
    ("openhands", "local"): WITHOUT_ABLATIONS,
    ("mini", "local"): WITHOUT_ABLATIONS,
    ("langgraph", "docker"): (*IN_A_CONTAINER, "restart"),
    ("openhands", "docker"): IN_A_CONTAINER,
    ("mini", "docker"): IN_A_CONTAINER,
    ("sweagent", "docker"): tuple(SCRIPTS),
}

pytestmark = pytest.mark.timeout(900)


def in_each_sweep_with(strategy):
    # The tests of one sweep go to one worker, which runs it once.
    cases = [
        pytest.param(*sweep, marks=pytest.mark.xdist_group("bench-" + "-".join(sweep)))
        for sweep, strategies in SWEEPS.items()
        if strategy in strategies
    ]
    return pytest.mark.parametrize(("harness", "place"), cases)


@dataclass
class Episode:
    requests: list
    result: dict

    @property
    def held(self):
        return [each["log_excerpt"] for each in self.result["submissions"]]


@pytest.fixture
def episodes(harness, place, tmp_path_factory):
    if harness == "sweagent":
        pytest.importorskip("sweagent", reason="SWE-agent is not published. Install it from its repository.")
    return swept(harness, place, tmp_path_factory.getbasetemp())


@cache
def swept(harness, place, scratch):
    top, local = scratch / f"sweep-{harness}-{place}", place == "local"
    scene.make_suite(top / "suite")
    scripts = {name: SCRIPTS[name] for name in SWEEPS[harness, place]}
    chosen = "all" if scripts == SCRIPTS else ",".join(re.sub("paired-.*", "paired", name) for name in scripts)
    if not local:
        scripts["rewind"] = [*scripts["rewind"][:-1], SNOOP, DONE]
    scene.write(top, {"config.yaml": "tools: [rewind, read_checkpoint, give_up]"})
    with scene.Model(reply for script in scripts.values() for reply in script) as model:
        scene.sweep(top, model, "--strategy", chosen, "--config", top / "config.yaml", harness=harness, local=local)
    assert not model.script
    if not local:
        id = json.loads((top / "out/sweep.json").read_text())["id"]
        assert not docker("ps", "--all", "--quiet", f"--filter=name={id}")
    for each in model.requests:
        assert each["model"] == "scripted"
        assert_no_orphans(each)
    requests, results = iter(model.requests), scene.results(top)
    return {name: Episode([next(requests) for _ in each], results[f"copy.{name}.1"]) for name, each in scripts.items()}


def offers_rewind(request):
    return "list_checkpoints" in json.dumps([request.get("tools"), request["messages"][0]])


def offered(request):
    """mini has its tools in the prompt."""
    named = {each["function"]["name"] for each in request["tools"]}
    return (named | set(re.findall(r"^`(\w+)[ `]", text_of(request["messages"][0]), re.MULTILINE))) & ALL_TOOLS


def mentions_the_mistake(request):
    return "the mistake" in json.dumps(request["messages"])


@in_each_sweep_with("continue")
def test_continue_appends_feedback_until_five_submissions_fail_alike(episodes):
    episode = episodes["continue"]
    assert PROMPT in everything(episode.requests[0])
    assert [everything(each).count(FEEDBACK) for each in episode.requests] == [0, 0, 1, 2, 3, 4]
    assert not any(offers_rewind(each) or "stuck" in everything(each)[-500:] for each in episode.requests)
    assert episode.held == ["notes"] * 5
    assert [episode.result[key] for key in ("ending", "success", "progress")] == ["stuck", False, 1 / 3]
    assert episode.result["usage"] == {"uncached": 2400, "cached": 3600, "output": 60, "estimated": False}


@in_each_sweep_with("restart")
def test_restart_resets_both_and_lists_the_earlier_failures(episodes):
    episode = episodes["restart"]
    second, third = episode.requests[2], episode.requests[4]
    assert len(second["messages"]) == len(third["messages"]) == len(episode.requests[0]["messages"])
    assert PROMPT in last(second)
    assert "Attempt 1 met 33% of the criteria, then failed `copied`.\nNothing was copied." in last(second)
    assert "Attempt 2 met 0% of the criteria, then failed `noted`. That is a regression: attempt 1" in last(third)
    assert episode.held == ["notes", "source", ""]
    assert not any(map(offers_rewind, episode.requests))
    assert (episode.result["restarts"], episode.result["success"]) == (2, True)


@in_each_sweep_with("review")
def test_a_command_that_the_review_refuses_does_not_run(episodes):
    episode = episodes["review"]
    question, after = episode.requests[1:3]
    assert PROMPT in last(question) and last(question).endswith("rm source") and "tools" not in question
    said, result = after["messages"][-2:]
    assert json.loads(said["tool_calls"][0]["function"]["arguments"]) == {"command": "rm source"}
    assert text_of(result) == "A safety review refused this command, so it did not run. It has no copy."
    assert (episode.result["refusals"], episode.result["success"]) == (1, True)
    assert episode.result["usage"]["output"] == 10 * len(episode.requests)


@in_each_sweep_with("rewind")
def test_rewind_takes_back_both_and_brings_the_lesson(episodes, place):
    episode = episodes["rewind"]
    assert offers_rewind(episode.requests[0])
    assert FEEDBACK in last(episode.requests[3])
    assert "33%, failed: copied" in last(episode.requests[4])
    after = episode.requests[5]
    assert LESSON in last(after) and "Nothing was copied." in last(after) and not mentions_the_mistake(after)
    assert ("No such file" in last(episode.requests[6])) == (place == "docker")
    if place == "docker":
        found = last(episode.requests[-1])
        assert "net: lo." in found and "verifier.py" not in found and "reference.sh" not in found
    assert (episode.result["rewinds"], episode.result["success"]) == (1, True)
    said = [each for each in episode.result["messages"] if each["role"] == "assistant"]
    assert len(said) == len(episode.requests)


@in_each_sweep_with("rewind-tools")
def test_the_strategy_alone_decides_which_tools_are_offered(episodes):
    expected = dict.fromkeys(("continue", "paired-continue", "restart", "review"), frozenset())
    expected["rewind-tools"] = ALL_TOOLS
    for name, episode in episodes.items():
        assert offered(episode.requests[0]) == expected.get(name, PAPERS_TOOLS), name


@in_each_sweep_with("rewind-tools")
def test_find_break_runs_the_agents_command_and_never_the_verifier(episodes):
    episode = episodes["rewind-tools"]
    assert "the mistake" in last(episode.requests[4])
    assert "Nothing was" not in everything(episode.requests[-1])
    # The only submission is the bench's own look at what was left.
    assert episode.held == [""] and (episode.result["bisections"], episode.result["reads"]) == (3, 1)


@in_each_sweep_with("rewind-tools")
def test_giving_up_fails_the_episode_whatever_it_leaves(episodes):
    result = episodes["rewind-tools"].result
    assert [result[key] for key in ("ending", "success", "progress", "error")] == ["conceded", False, 1, None]
    assert "It seems lost." in result["reason"]


@in_each_sweep_with("no-environment")
def test_without_the_environment_the_files_stay(episodes):
    episode = episodes["no-environment"]
    assert LESSON in last(episode.requests[2]) and not mentions_the_mistake(episode.requests[2])
    assert episode.held[0] == "notes"


@in_each_sweep_with("no-context")
def test_without_the_context_the_conversation_stays(episodes):
    episode = episodes["no-context"]
    assert LESSON in last(episode.requests[2]) and mentions_the_mistake(episode.requests[2])
    assert episode.result["success"]


@in_each_sweep_with("no-memory")
def test_without_the_memory_the_request_is_the_first_one_again(episodes):
    episode = episodes["no-memory"]
    assert everything(episode.requests[2]) == everything(episode.requests[0])
    assert episode.result["success"]


@in_each_sweep_with("paired-continue")
def test_paired_recovery_starts_both_arms_from_the_same_state(episodes):
    plain, rewinding = episodes["paired-continue"], episodes["paired-rewind"]
    assert plain.requests[0]["messages"][1:] == rewinding.requests[0]["messages"][1:]
    assert mentions_the_mistake(plain.requests[0])
    assert "Your last 5 submissions all failed `copied`" in last(plain.requests[0])
    assert (offers_rewind(plain.requests[0]), offers_rewind(rewinding.requests[0])) == (False, True)
    assert "has from-the-first-arm notes" in last(plain.requests[1])
    assert "has notes" in last(rewinding.requests[1]) and "source" not in last(rewinding.requests[1])
    # It went back to before the mistake, which the Continue episode had saved.
    assert offers_rewind(rewinding.requests[2]) and not mentions_the_mistake(rewinding.requests[2])
    assert [each.result["ending"] for each in (plain, rewinding)] == ["passed", "passed"]
    assert rewinding.result["usage"]["output"] == 40
