"""Usage, from the root of the repository: assets.py add FILE | assets.py prune"""

import hashlib
import sys
from pathlib import Path

STORE = Path(".assets")


def add(name):
    digest = hashlib.sha256(Path(name).read_bytes()).hexdigest()
    STORE.mkdir(exist_ok=True)
    Path(name).replace(STORE / digest)
    Path(f"{name}.asset").write_text(digest + "\n")


def prune():
    used = {pointer.read_text().strip() for pointer in Path().rglob("*.asset")}
    for path in STORE.iterdir():
        if path.name not in used:
            path.unlink()


if __name__ == "__main__":
    {"add": add, "prune": prune}[sys.argv[1]](*sys.argv[2:])
