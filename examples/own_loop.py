"""Checkpoint and rewind from a loop of your own. It works in a temporary directory."""

from pathlib import Path
from tempfile import TemporaryDirectory

from agentrewind import Run

with TemporaryDirectory() as scratch:
    repo = Path(scratch, "repo")
    repo.mkdir()
    (repo / "fixtures.json").write_text("[1, 2, 3]")
    messages = [{"role": "user", "content": "Fix the login."}]

    with Run.open("fix-login", workspace=repo, store=Path(scratch, "store")) as run:
        point = run.checkpoint(context=messages, label="start")

        (repo / "fix.py").write_text("FIXED = True\n")
        (repo / "fixtures.json").unlink()
        messages.append({"role": "assistant", "content": "I regenerated the fixtures."})

        back = run.rewind(point.id, lesson="Regenerating deletes the fixtures.", keep=["fix.py"])
        messages = [*back.context, {"role": "user", "content": back.memory}]

    print(back.memory)
    print(sorted(path.name for path in repo.iterdir()))
