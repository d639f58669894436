import pytest

from tests.script import everything, last, rewind, sh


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


@pytest.mark.parametrize("left_out", ["environment", "context", "memory"])
def test_an_ablation_leaves_out_one_piece(agent, workspace, left_out):
    agent.config = {"ablate": [left_out]}
    request = agent.play(sh("touch x; echo MISTAKE"), rewind(0, "LESSON"), "Done.")[-1]
    assert (workspace / "x").exists() == (left_out == "environment")
    assert ("MISTAKE" in everything(request)) == (left_out == "context")
    assert ("LESSON" not in everything(request)) == (left_out == "memory")
