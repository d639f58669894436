"""Several copies of a run, and one mirror."""

import pytest

from agentrewind import RewindError, Run
from agentrewind._mirror.bucket import Bucket
from tests.core.mirror.support import files, push


def step(run, workspace, text):
    with run:
        (workspace / "app.py").write_text(text)
        run.checkpoint()


@pytest.fixture
def pulled(job, url, there):
    push(url)
    there.pull(url)


def test_a_pulled_copy_continues_the_mirror(pulled, url, there, elsewhere):
    there.push(url)
    step(there.open(), there.workspace, "there")
    assert there.push(url)["objects"] == 3
    assert elsewhere.pull(url)["checkpoints"] == 3
    assert (elsewhere.workspace / "app.py").read_text() == "there"


def test_a_pulled_copy_continues_an_older_mirror_that_it_never_saw(job, workspace, url, there):
    push(f"{url}-old")
    step(Run.open("job", workspace), workspace, "later")
    push(url)
    there.pull(url)
    assert there.push(f"{url}-old")["checkpoints"] == 3


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_a_copy_that_is_behind_or_has_diverged_is_refused(pulled, workspace, url, there, steps):
    step(there.open(), there.workspace, "there")
    there.push(url)
    for number in range(steps):
        step(Run.open("job", workspace), workspace, f"here {number}")
    before = files(url, "*")
    with pytest.raises(RewindError, match="Another copy of job has pushed"):
        push(url)
    assert files(url, "*") == before


def test_a_copy_with_nothing_more_does_not_replace_anothers_state(pulled, url, there):
    there.push(url)
    with pytest.raises(RewindError, match="Another copy of job has pushed"):
        push(url)


def test_of_two_that_race_for_a_head_the_loser_is_told(pulled, workspace, url, there, elsewhere, before):
    step(there.open(), there.workspace, "there")
    step(Run.open("job", workspace), workspace, "here")
    rivals = [there]
    before("create", lambda key, _: key.startswith("heads-2/") and rivals and rivals.pop().push(url))
    with pytest.raises(RewindError, match="Another copy of job has pushed"):
        push(url)
    elsewhere.pull(url)
    assert (elsewhere.workspace / "app.py").read_text() == "there"


def test_another_run_of_the_same_name_is_refused(job, url, there):
    push(url)
    there.workspace.mkdir(parents=True)
    step(there.open(), there.workspace, "unrelated")
    with pytest.raises(RewindError, match="holds another run called job"):
        there.push(url)


def test_a_head_whose_answer_was_lost_is_recognized(job, url, monkeypatch):
    real = Bucket.create
    monkeypatch.setattr(Bucket, "create", lambda bucket, key, data: real(bucket, key, data) and "heads" not in key)
    assert push(url)["checkpoints"] == 2
    assert len(files(url, "heads-2")) == 1


def test_a_server_that_ignores_conditions_gets_nothing(job, url, monkeypatch):
    real = Bucket.create
    monkeypatch.setattr(Bucket, "create", lambda *args: real(*args) or True)
    with pytest.raises(RewindError, match="ignores conditional writes"):
        push(url)
    assert not files(url, "*")
