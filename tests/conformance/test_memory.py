import pytest

from tests.script import everything, last, rewind, sh


def test_it_says_that_the_rewind_is_complete_and_what_moved(agent, workspace):
    for name in ("deleted", "restored"):
        (workspace / name).write_text("old")
    work = "mkdir src; touch src/fix.py notes.md junk; rm deleted restored"
    memory = last(agent.play(sh(work), rewind(0, keep=["src", "*.md", "deleted"]), "Done.")[-1])
    assert sorted(path.name for path in workspace.rglob("*")) == ["fix.py", "notes.md", "restored", "src"]
    assert "The rewind is complete" in memory
    assert "Files put back: junk, restored" in memory
    assert "on request: deleted, notes.md, src" in memory


def test_every_lesson_is_in_the_context_exactly_once(agent):
    requests = agent.play(sh("ls"), rewind(0, "ALPHA"), sh("ls"), rewind(3, "BETA"), rewind(0, "GAMMA"), "Done.")
    assert [everything(requests[4]).count(word) for word in ("ALPHA", "BETA")] == [1, 1]
    assert "ALPHA" not in last(requests[4])
    assert [last(requests[5]).count(word) for word in ("ALPHA", "BETA", "GAMMA")] == [1, 1, 1]


def test_old_lessons_shrink_and_the_newest_is_whole(agent):
    lessons = [f"{number} " + "abcdefg"[number] * 1_990 for number in range(7)]
    memory = last(agent.play(*(rewind(0, lesson) for lesson in lessons), "Done.")[-1])
    assert len(memory) < 9_000
    assert lessons[-1] in memory
    assert lessons[0] not in memory
    assert lessons[0][:50] in memory


def test_the_same_lesson_to_the_same_checkpoint_is_refused(agent):
    requests = agent.play(rewind(0, "Use sed."), rewind(0, "use  SED"), "Done.")
    assert "already went back to checkpoint 0 with this lesson" in last(requests[2])


def test_a_lesson_stays_text(agent, workspace):
    lesson = 'Not `touch x`, $(touch y), "{name}", {{ 7*7 }} or \\n. \u00e9\U0001f600'
    assert lesson in last(agent.play(rewind(0, lesson), "Done.")[-1])
    assert not list(workspace.iterdir())


def test_the_wording_of_the_tools_can_be_replaced(agent):
    agent.config = {"tool_descriptions": {"rewind": "Go back."}}
    wording = agent.dialect.wording(agent.play("Done.")[0])
    assert wording["rewind"] == "Go back."
    assert wording["list_checkpoints"].startswith("List the checkpoints")


@pytest.mark.parametrize("left_out", ["environment", "context", "memory"])
def test_an_ablation_leaves_out_one_piece(agent, workspace, left_out):
    agent.config = {"ablate": [left_out]}
    request = agent.play(sh("touch x; echo MISTAKE"), rewind(0, "LESSON"), "Done.")[-1]
    assert (workspace / "x").exists() == (left_out == "environment")
    assert ("MISTAKE" in everything(request)) == (left_out == "context")
    assert ("LESSON" not in everything(request)) == (left_out == "memory")
