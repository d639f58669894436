"""Fork a run twice, try an approach in each at the same time, and pick one. It works in a temporary directory."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from agentrewind import Run

APPROACHES = {
    "round": "echo 'def cents(price): return round(price * 100)' > money.py",
    "truncate": "echo 'def cents(price): return int(price * 100)' > money.py",
}
CHECK = "python3 -c 'from money import cents; assert cents(19.99) == 1999'"


def passes(name: str) -> bool:
    with Run.open(name, workspace=scratch / name, store=store) as fork:
        # Your agent goes here, starting from what `fork` returned: its `context`, and then its `memory`.
        fork.shell(APPROACHES[name])
        fork.checkpoint(label=f"tried {name}")
        return fork.shell(CHECK).exit_code == 0


with TemporaryDirectory() as directory:
    scratch = Path(directory)
    repo, store = scratch / "repo", scratch / "store"
    repo.mkdir()
    (repo / "money.py").write_text("def cents(price): raise NotImplementedError\n")

    with Run.open("prices", workspace=repo, store=store) as run:
        point = run.checkpoint(context=[{"role": "user", "content": "Convert prices to cents."}])
        for name in APPROACHES:
            forked = run.fork(point.id, to=scratch / name, name=name, lesson=f"Try to {name}.")
            for warning in forked.warnings:
                print(warning)

    with ThreadPoolExecutor() as threads:
        print(dict(zip(APPROACHES, threads.map(passes, APPROACHES), strict=True)))
    print("The original still has:", (repo / "money.py").read_text(), end="")
