"""Each run that the release left goes on as the same run, with its conversation and its files in line."""

import pytest

from tests.command import agentrewind
from tests.release.fixtures import GROUP
from tests.release.reports import lessons, report
from tests.release.scenes import FORK_LESSON, LESSON, MESSAGE, SCENES, files, of
from tests.script import meanwhile, rewind, sh

pytestmark = GROUP

MODE = sh("echo mode=$MODE.")


def told(conversation, text):
    return sum(said.count(text) for _, said, *_ in conversation)


def looking(scene, seen, reply):
    return meanwhile(lambda: seen.append(files(scene.workspace)), reply)


def assert_shell_has(scene, conversation, mode):
    # mini-swe-agent has no shell that lasts.
    assert f"mode={'' if scene.harness == 'mini' else mode}." in conversation[-1][1]


def assert_same_run(scene):
    runs = report("runs")
    assert len(runs) == len(SCENES)
    (run,) = (each for each in runs if each["name"] == scene.name)
    assert (run["state"], run["head"] > max(scene.saved)) == ("passed", True)


def assert_extends(conversation, earlier):
    assert conversation[: len(earlier)] == earlier


@pytest.mark.parametrize("key", of("finished"))
def test_a_finished_run_takes_a_further_message_and_keeps_an_edit_made_since(old, present, key):
    scene, seen = old.scenes[key], []
    (scene.workspace / "notes").write_text("by hand\n")
    before = files(scene.workspace)
    first, second, back = scene.play(present, looking(scene, seen, MODE), rewind(1), "Done.", say="More.")
    assert_extends(first, scene.asked[2])
    assert [role for role, *_ in first[len(scene.asked[2]) :]].count("user") == 1
    assert (told(first, "More."), seen) == (1, [before])
    assert_shell_has(scene, second, "good")
    assert back[:-1] == scene.asked[1]
    assert files(scene.workspace).keys() == scene.saved[1].keys()
    assert (scene.workspace / "notes").read_text() == "by hand\n"
    assert_same_run(scene)


@pytest.mark.parametrize("key", of("rewound"))
def test_a_rewound_run_keeps_its_lesson_and_its_spent_budget(old, present, key):
    scene, seen = old.scenes[key], []
    before, last = files(scene.workspace), scene.asked[max(scene.asked)]
    for carried in (LESSON, MESSAGE, "fix.py", "unbroken", "echo deployed", "notes"):
        assert carried in last[-1][1]
    script = [looking(scene, seen, MODE), rewind(0, "The second."), rewind(1, "One too many."), "Done."]
    first, second, back, refused = scene.play(present, *script, say="More.")

    assert_extends(first, last)
    assert [told(first, each) for each in (LESSON, MESSAGE, "echo deployed", "More.")] == [1, 1, 1, 1]
    assert seen == [before]
    assert_shell_has(scene, second, "good")

    assert back[:-1] == scene.asked[0]
    assert [told(back, each) for each in (LESSON, "The second.", MESSAGE, "echo deployed", "More.")] == [1] * 5
    assert files(scene.workspace).keys() == scene.saved[0].keys()
    assert (scene.workspace / "notes").read_text() == "by hand\n"
    assert (scene.workspace / "cache/entry").exists()

    assert_extends(refused, back)
    assert lessons(scene.name) == [LESSON, "The second."]
    assert_same_run(scene)


@pytest.mark.parametrize("key", of("rewound"))
def test_a_person_can_return_to_an_attempt_that_the_release_abandoned(old, present, key):
    scene, seen = old.scenes[key], []
    number = next(number for number, saved in scene.saved.items() if "broken" in saved)
    agentrewind("rewind", scene.name, number, "--lesson", "Look again.")
    mend = sh("rm broken; echo mode=$MODE.")
    first, second = scene.play(present, looking(scene, seen, mend), "Done.", say="More.")
    assert_extends(first, scene.asked[number])
    assert [told(first, each) for each in (LESSON, "Look again.", MESSAGE, "More.")] == [1, 1, 1, 1]
    assert seen == [scene.saved[number]]
    assert_shell_has(scene, second, "bad")


@pytest.mark.parametrize("key", of("rewound_by_a_person", "half_restored", "requested", "queued"))
def test_a_rewind_that_was_under_way_is_completed_once(old, present, key):
    scene, seen = old.scenes[key], []
    # A conversation that had finished needs a message to go on.
    say = "More." if key in of("rewound_by_a_person") else None
    first, second = scene.play(present, looking(scene, seen, MODE), "Done.", say=say)
    if key in ("requested-command", "requested-openhands") and first == scene.asked[2]:
        # As in the release, these two may take back the whole step that asked, and so the request with it.
        assert (seen, lessons(scene.name)) == ([scene.saved[2]], [])
        return
    assert_extends(first, scene.asked[1])
    assert [role for role, *_ in first[len(scene.asked[1]) :]] == ["user"] * (2 if say else 1)
    assert (told(first, LESSON), told(second, LESSON), seen) == (1, 1, [scene.saved[1]])
    assert_shell_has(scene, second, "good")
    assert lessons(scene.name) == [LESSON]
    assert_same_run(scene)


@pytest.mark.parametrize("key", of("crashed"))
def test_a_step_that_a_kill_cut_short_is_run_whole_or_not_at_all(old, present, key):
    scene = old.scenes[key]
    steps = scene.workspace / "steps"
    assert steps.read_text() == "begun\n"
    first, second = scene.play(present, MODE, "Done.")
    assert_extends(first, scene.asked[1])
    if first == scene.asked[1]:
        assert files(scene.workspace) == scene.saved[1]
    else:
        assert steps.read_text() == "begun\nended\n"
    assert_shell_has(scene, second, "good")
    assert "+begun" in agentrewind("diff", scene.name, 1, 2).stdout
    assert_same_run(scene)


@pytest.mark.parametrize("key", ["finished-middleware", "finished-rewindable"])
def test_time_travel_to_an_old_langgraph_checkpoint_brings_the_files_along(old, present, key):
    scene = old.scenes[key]
    for number in (1, 0, 2):
        seen = []
        (first,) = scene.play(present, looking(scene, seen, "Done."), back_to=len(scene.asked[number]))
        assert (first, seen) == (scene.asked[number], [scene.saved[number]])
    assert_same_run(scene)


def test_a_fork_goes_on_in_its_own_directory(old, present):
    fork, original = old.scenes["fork"], old.scenes["rewound-command"]
    before = files(original.workspace)
    first, second = fork.play(present, sh("touch mine; echo mode=$MODE."), "Done.")
    assert first[:-1] == fork.asked[1]
    assert [told(second, each) for each in (LESSON, FORK_LESSON, str(fork.workspace))] == [1, 1, 1]
    assert_shell_has(fork, second, "good")
    assert files(fork.workspace).keys() == {*fork.saved[1], "mine"}
    assert files(original.workspace) == before
    assert_same_run(fork)
