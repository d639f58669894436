import json

from agentrewind import Run
from tests.command import agentrewind
from tests.core.run.scene import Scene
from tests.oracle import listing


def test_checkpoint_starts_a_run_and_remembers_its_workspace_and_config(workspace, tmp_path):
    (tmp_path / "config.yaml").write_text("exclude: [cache]")
    started = agentrewind("checkpoint", "job", "--workspace", ".", "--config", "../config.yaml", cwd=workspace)
    assert started.stdout == "Saved checkpoint 0 of job.\n"
    assert json.loads(agentrewind("checkpoint", "job", "--label", "two", "--json").stdout)["checkpoint"] == 1
    (workspace / "cache").touch()
    (workspace / "other").touch()
    with Run.open("job", workspace) as run:
        assert run.checkpoints()[1].label == "two"
        run.rewind(0)
    assert set(listing(workspace)) == {".", "cache"}


def test_rewind_keeps_what_is_asked_and_undo_brings_back_the_rest(job, workspace):
    before = listing(workspace)
    text = agentrewind("rewind", "job", 0, "--keep", "notes", "--keep", "*.py", "--lesson", "too hasty").stdout
    assert "back at checkpoint 0. What was there is checkpoint 2" in text
    assert set(listing(workspace)) == {".", "app.py", "gone", "notes"}
    assert (workspace / "app.py").read_text() == "same\nnew\n"
    assert json.loads(agentrewind("undo", "job", "--json").stdout) == {"queued": False, "checkpoint": 2, "saved": 3}
    assert listing(workspace) == before
    with Run.open("job", workspace) as run:
        assert "too hasty" in run.rewind(0).memory


def test_a_dry_run_lists_the_changes_and_makes_none_even_beside_a_live_run(job, workspace):
    before = listing(workspace)
    with Run.open("job", workspace) as run:
        text = agentrewind("rewind", "job", 1, "--dry-run").stdout
        listed = json.loads(agentrewind("rewind", "job", 0, "--dry-run", "--keep", "image", "--json").stdout)
        assert run.checkpoint().id == 2
    assert "1 path(s)" in text and "deleted  notes" in text
    changes = {each["path"]: each["status"] for each in listed["changes"]}
    assert changes == {"app.py": "modified", "gone": "added", "notes": "deleted"}
    assert listing(workspace) == before


def test_files_are_not_rewound_under_a_live_run_that_has_no_steps_to_wait_for(job, workspace):
    with Run.open("job", workspace):
        assert "is live" in agentrewind("rewind", "job", 0, check=False).stderr
    assert (workspace / "notes").exists()


def test_undo_of_an_interrupted_rewind_goes_back_to_before_it(workspace, store):
    scene = Scene(workspace, store)
    scene.half_rewind()
    agentrewind("undo", "job")
    assert scene.files() == scene.present
