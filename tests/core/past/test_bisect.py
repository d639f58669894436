"""The search, and what people are told of it."""

import json
from itertools import product

import pytest

from agentrewind import RewindError, Run
from agentrewind._run.probes.search import Search
from tests.boxes import LocalBox
from tests.command import agentrewind
from tests.core.files.support import write
from tests.core.past.support import require_namespaces, steps

CHECK = "cat app | tee -a ../tried; grep -q sound app"


@pytest.fixture
def run(workspace):
    require_namespaces()
    write(workspace, {"app": "sound\n"})
    with Run.open("run", workspace) as run:
        yield run


def play(run, workspace, *scripts):
    steps(run, LocalBox(workspace), *scripts)


def tried(workspace):
    return (workspace.parent / "tried").read_text().splitlines()


@pytest.mark.parametrize("starts_good", [False, True])
def test_whatever_the_verdicts_it_finds_a_good_state_whose_next_judged_one_is_bad(starts_good):
    for verdicts in product(("good", "bad", "skipped"), repeat=7):
        asked = []
        search = Search(7, lambda state, asked=asked, verdicts=verdicts: asked.append(state) or verdicts[state])
        search.run(starts_good=starts_good)
        judged = [each for each in verdicts if each != "skipped"]
        assert len(asked) == len(set(asked))
        if judged[-1:] != ["bad"]:
            assert search.bad is None
        elif "good" not in judged or (starts_good and verdicts[0] == "bad"):
            assert search.good is None
        else:
            between = ["skipped"] * (search.bad - search.good - 1)
            assert verdicts[search.good : search.bad + 1] == ("good", *between, "bad")


def test_500_states_take_few_tries_wherever_the_break_is():
    for first_bad in range(1, 500):
        search = Search(500, lambda state, first_bad=first_bad: "good" if state < first_bad else "bad")
        search.run()
        assert (search.good, search.bad) == (first_bad - 1, first_bad) and len(search.verdicts) <= 15


def test_a_test_that_was_written_during_the_run_is_bisected(run, workspace):
    later = [f"touch {n}" for n in range(8)]
    play(run, workspace, "touch x", "echo grep -q sound app > t.sh", "echo broken > app", *later)
    found = run.bisect("bash t.sh")
    assert (found.outcome, found.last_good, found.first_bad) == ("found", 2, 3)


def test_identical_states_are_tried_once_and_the_step_is_the_very_one(run, workspace):
    play(run, workspace, "true", "true", "echo a > app", "true", "echo b > app", "echo a > app", "true")
    found = run.bisect(CHECK)
    assert (found.last_good, found.first_bad, found.skipped) == (2, 3, ())
    assert sorted(tried(workspace)) == ["a", "b", "sound"] and found.tried == 3
    assert (found.good_output, found.bad_output) == ("sound\nExit code 0.", "a\nExit code 1.")


def test_only_the_present_attempt_is_searched(run, workspace):
    play(run, workspace, "touch x", "echo abandoned > app")
    run.rewind(1)
    play(run, workspace, "echo broken > app")
    found = run.bisect(CHECK)
    assert (found.last_good, found.first_bad) == (4, 5) and "abandoned" not in tried(workspace)
    assert run.bisect(CHECK, bad=2).last_good == 1
    with pytest.raises(RewindError, match="Checkpoint 2 does not come before the present"):
        run.bisect(CHECK, good=2)


def test_a_break_that_no_checkpoint_has_yet_is_found(run, workspace):
    play(run, workspace, "touch x")
    write(workspace, {"app": "broken"})
    found = run.bisect(CHECK)
    assert (found.outcome, found.last_good, found.first_bad) == ("found", 1, None)
    assert len(run.checkpoints()) == 2


def test_exit_codes_mean_what_they_do_in_git(run, workspace):
    play(run, workspace, "touch x", "touch skip", "echo broken > app", "rm skip", "touch y")
    found = run.bisect("test -e skip && exit 125; grep -q sound app || exit 127")
    assert (found.last_good, found.first_bad, found.skipped) == (1, 4, (2, 3))
    assert "any step there may be the cause: 2, 3" in found.summary
    assert run.bisect("exit 125").outcome == "cannot tell"
    for command in ("exit 128", "kill -SEGV $$"):
        with pytest.raises(RewindError, match="a code over 127 ends the search"):
            run.bisect(command)


def test_good_and_bad_bound_the_search_and_are_not_taken_on_trust(run, workspace):
    play(run, workspace, "echo one > app", "echo sound 2 > app", "echo three > app", "echo sound 4 > app")
    assert run.bisect(CHECK, good=0, bad=1).first_bad == 1
    assert sorted(tried(workspace)) == ["one", "sound"]
    assert "fails at checkpoint 1 too" in run.bisect(CHECK, good=1, bad=3).summary
    assert "does not fail at checkpoint 2" in run.bisect(CHECK, bad=2).summary
    for good, bad in ((3, 1), (1, 1), (9, None), (None, 9)):
        with pytest.raises(RewindError, match=r"does not come before|no checkpoint 9"):
            run.bisect(CHECK, good=good, bad=bad)


def test_the_command_shows_progress_and_says_what_it_found(run, workspace):
    play(run, workspace, "touch x", r"printf 'broken\033[2J' > app", "touch y")
    done = agentrewind("bisect", "run", "--", "cat app; grep -q sound app")
    assert "The last good checkpoint is 1. The first bad one is 2.\n1: " in done.stdout
    assert "broken" in done.stdout and "\x1b" not in done.stdout
    assert "Checkpoint 3: bad" in done.stderr and "Checkpoint 1: good" in done.stderr
    found = json.loads(agentrewind("bisect", "run", "--good", 0, "--json", "--", "grep", "-q", "sound", "app").stdout)
    assert (found["last_good"], found["first_bad"]) == (1, 2)
    for command, said in (("true", "does not fail now"), ("false", "never passed")):
        done = agentrewind("bisect", "run", "--json", command, check=False)
        found = json.loads(done.stdout)
        assert done.returncode == 1 and said in found["summary"]
        assert (found["last_good"], found["first_bad"]) == (None, None)


def test_the_command_can_name_a_step_that_changed_many_files(run, workspace):
    play(run, workspace, "touch $(seq 30)")
    assert "changed: 1, " in agentrewind("bisect", "run", "--", "test ! -e 7").stdout


def test_a_run_without_a_checkpoint_has_nothing_to_search(run):
    with pytest.raises(RewindError, match="no checkpoint"):
        run.bisect("false")
    assert "no checkpoint" in agentrewind("bisect", "run", "false", check=False).stderr
