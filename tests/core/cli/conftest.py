import pytest

from agentrewind import Run


@pytest.fixture
def job(workspace):
    """A run with two checkpoints, and an edit that neither holds."""
    with Run.open("job", workspace) as run:
        (workspace / "app.py").write_text("same\nold\n")
        (workspace / "gone").write_text("bye\n")
        run.checkpoint(["first"], label="start")
        (workspace / "app.py").write_text("same\nnew\n")
        (workspace / "gone").unlink()
        (workspace / "image").write_bytes(b"\0binary")
        run.checkpoint(["first", "second"])
    (workspace / "notes").write_text("unsaved")
