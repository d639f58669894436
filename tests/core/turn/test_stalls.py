import sys

import pytest

from agentrewind import plugins
from agentrewind._turn import tools
from agentrewind.adapter import load_config
from tests.minimal.harness import Minimal
from tests.script import LIST, everything, last, sh

NOTICE = "You may be stuck"


def test_the_same_check_failing_again_gets_one_notice(agent):
    agent.config = {"checks": ["test -e a"]}
    requests = agent.play("Done.", "Done.", "Done.", sh("touch a"), "Done.")
    assert NOTICE not in everything(requests[1])
    assert "the check `test -e a` has failed again" in last(requests[2])
    assert everything(requests[-1]).count(NOTICE) == 1


def test_a_regression_suggests_the_last_checkpoint_where_the_check_passed(agent):
    agent.config = {"checks": ["test -e a", "test -e b"]}
    requests = agent.play(sh("touch a"), "Done.", sh("mv a b"), "Done.", sh("touch a"), "Done.")
    assert "`test -e a` passed at checkpoint 2 and fails now" in last(requests[4])
    assert "to checkpoint 2" in last(requests[4])


def test_a_file_flipping_between_two_states(agent, workspace):
    (workspace / "f").write_text("a\n")
    requests = agent.play(sh("echo b > f"), sh("echo a > f"), sh("printf 'b\\n' > f"), "Done.")
    assert "f has flipped between the same two states" in last(requests[3])


def test_an_ordinary_edit_and_test_loop_gets_no_notice(agent):
    rounds = [step for n in range(5) for step in (sh(f"echo {n} > app.py"), sh("grep -q 4 app.py"))]
    assert NOTICE not in everything(agent.play(*rounds, "Done.")[-1])


def test_polling_gets_no_notice(agent):
    polls = [*[sh("sleep 0; test -e built")] * 4, *[sh("test -e built"), sh("sleep 0")] * 3]
    assert NOTICE not in everything(agent.play(*polls, "Done.")[-1])


def test_notices_can_be_turned_off(agent):
    agent.config = {"on_stall": "off"}
    assert NOTICE not in everything(agent.play(*[sh("cat missing")] * 3, "Done.")[-1])


def notices(workspace, *steps, **config):
    """Each step is a tool, its arguments and its result."""
    with (harness := Minimal()).open("job", workspace, config=config) as turn:
        turn.before_model()
        for tool, arguments, *result in steps:
            harness.result(harness.call(tool, **arguments), *result)
            turn.before_model()
    return [message.text for message in harness.messages if NOTICE in message.text]


@pytest.mark.parametrize("ending", ["", " --junitxml=report.xml | tail -3"])
def test_a_failing_pytest_repeats_despite_its_durations_and_the_files_it_writes(agent, workspace, ending):
    (workspace / "test_it.py").write_text("def test_it():\n    assert not object()\n")
    pytest_ = sh(f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONDONTWRITEBYTECODE= {sys.executable} -m pytest{ending}")
    assert "the same result three times" in last(agent.play(*[pytest_] * 3, "Done.")[3])


@pytest.mark.parametrize("command", ["cat missing 2>&1 | tail", "cat src/status/x.py", "grep -r sleep wait/"])
def test_a_word_about_waiting_excuses_no_repeat(agent, command):
    assert NOTICE in last(agent.play(*[sh(command)] * 3, "Done.")[3])


def test_writing_only_caches_is_no_progress(agent):
    assert NOTICE in last(agent.play(*[sh("mkdir -p .ruff_cache; echo x >> .ruff_cache/a")] * 3, "Done.")[3])


@pytest.mark.parametrize("path", ["applied.txt", "target/applied.txt"])
def test_a_call_that_succeeds_in_changing_files_is_progress(agent, path):
    assert NOTICE not in everything(agent.play(*[sh(f"mkdir -p target; echo x >> {path}")] * 3, "Done.")[-1])


def test_a_command_is_the_same_however_the_model_describes_it(workspace):
    assert notices(workspace, *[("bash", {"command": "make", "description": word}, "No.", True) for word in "ABC"])


def test_a_tool_without_arguments_repeats_like_any_other(workspace):
    assert notices(workspace, *[("run_tests", {}, "1 failed")] * 3)


def test_waiting_is_seen_in_the_middle_of_a_long_command(workspace):
    padding = f"echo {'x' * 500}"
    assert not notices(workspace, *[("shell", {"command": f"{padding}; sleep 9; {padding}"}, "x")] * 3)


def test_the_list_of_checkpoints_is_no_repeat_and_excuses_none(agent):
    requests = agent.play(*[sh("cat missing"), LIST] * 3, "Done.")
    assert NOTICE in last(requests[5])
    assert everything(requests[-1]).count(NOTICE) == 1


NEXT = ("click", {"button": "next"}, "Clicked.")


@pytest.mark.parametrize(
    "page",
    [
        lambda n: [NEXT, ("read", {}, f"Page {n}")],
        lambda n: [NEXT, ("read", {"page": n}, f"Page {n}")],
        lambda n: [("next", {}, f"Page {n}"), ("find", {"text": "needle"}, "Not found.", True)],
    ],
)
def test_paging_gets_no_notice(workspace, page):
    assert not notices(workspace, *[step for n in range(6) for step in page(n)])


def test_paging_on_past_the_last_page_gets_one(workspace):
    assert notices(workspace, *[step for n in range(6) for step in (NEXT, ("read", {}, f"Page {min(n, 2)}"))])


@pytest.mark.parametrize(
    "steps",
    [["Done."] * 2, [sh("cat data")] * 3, [sh("echo b > f"), sh("echo a > f"), sh("printf 'b\\n' > f")]],
    ids=["check", "call", "flip"],
)
def test_no_checkpoint_is_suggested_after_damage_that_nothing_saw(agent, workspace, steps):
    agent.config = {"checks": ["test -e data"]}
    (workspace / "data").touch(), (workspace / "f").write_text("a\n")
    notice = last(agent.play(sh("rm data"), *steps, sh("touch data"), "Done.")[-2]).rpartition("[AgentRewind]")[2]
    assert NOTICE in notice and "checkpoint" not in notice


def test_a_check_that_never_passed_is_no_ground_for_an_automatic_rewind(agent):
    agent.config = {"checks": ["test -e a"], "on_stall": "rewind"}
    assert NOTICE in last(agent.play("Done.", "Done.", sh("touch a"), "Done.")[2])
    assert not agent.log()["rewinds"]


def test_a_check_that_fails_again_suggests_where_it_passed(agent):
    agent.config = {"checks": ["test -e a", "test -e b"]}
    requests = agent.play(sh("touch a"), "Done.", sh("mv a b"), "Done.", "Done.", sh("touch a"), "Done.")
    assert "has failed again. If the approach is wrong, consider `rewind` to checkpoint 2 " in last(requests[5])


def test_a_repeated_failure_suggests_the_state_in_which_the_call_worked(agent):
    requests = agent.play(sh("touch data"), *[sh("rm data")] * 4, "Done.")
    assert "worked at checkpoint 1. If the approach is wrong, consider `rewind` to checkpoint 1 " in last(requests[5])


@pytest.mark.parametrize(
    ("offered", "check", "named", "advice"),
    [
        (["rewind"], {}, ["rewind"], ""),
        (["list_checkpoints"], {}, [], "Consider another approach."),
        (["find_break"], {}, ["find_break"], "Give `find_break` that check"),
        ("all", {"id": "has-a"}, ["rewind", "find_break"], "Give `find_break` that check"),
        ("all", {"id": "has-a", "feedback": "No."}, ["rewind", "find_break"], "Give `find_break` a command"),
        ("all", {"feedback": "No."}, ["rewind", "find_break"], "the check `number 1`"),
    ],
)
def test_a_regression_names_only_tools_that_the_model_can_use(workspace, offered, check, named, advice):
    if "find_break" in named and "find_break" not in tools.offered(load_config({"tools": "all"}), workspace):
        pytest.skip("This machine has no private mount namespaces.")
    config = {"tools": offered, "checks": [{"run": "test ! -e ran && touch ran"} | check, "false"]}
    with (harness := Minimal()).open("job", workspace, config=config) as turn:
        for _ in range(2):
            turn.before_model()
            turn.finish()
        turn.before_model()
    notice = harness.messages[-1].text
    assert "fails now" in notice and advice in notice
    assert [name for name in ("rewind", "find_break") if f"`{name}`" in notice] == named


@pytest.fixture
def with_find_break(workspace):
    if "find_break" not in tools.offered(load_config({"tools": "all"}), workspace):
        pytest.skip("This machine has no private mount namespaces.")


@pytest.mark.usefixtures("with_find_break")
@pytest.mark.parametrize("worked", [True, False])
@pytest.mark.parametrize("failure", [("No rule.", True), ("make: *** No rule.", False)], ids=["exit code", "piped"])
def test_a_repeated_failure_points_to_find_break_only_if_the_call_once_worked(workspace, worked, failure):
    make = ("shell", {"command": "make"})
    (notice,) = notices(workspace, *[(*make, "Built.")] * worked, *[(*make, *failure)] * 3, tools="all")
    assert ("Give `find_break` a command that shows the failure" in notice) == worked


@pytest.mark.usefixtures("with_find_break")
def test_a_criterion_that_regresses_points_to_find_break_but_not_to_its_check(workspace, plug_in):
    results = [("second", 0.5), ("first", 0.0)]

    class Verifier:
        @plugins.hookimpl
        def agentrewind_check(self, command):
            return plugins.CheckResult(False, "Not yet.", *results.pop(0)) if command == "verify" else None

    plug_in(Verifier())
    checks = [{"run": "true", "feedback": "Hidden, and passing."}, {"run": "verify"}]
    with (harness := Minimal()).open("job", workspace, config={"tools": "all", "checks": checks}) as turn:
        for _ in range(2):
            turn.before_model()
            turn.finish()
        turn.before_model()
    notice = harness.messages[-1].text
    assert "`first` passed at" in notice
    assert "Give `find_break` a command" in notice
