"""The workspaces that are measured."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[1]
_EDITED = ("README.md", "packages/core/src/agentrewind/_run/run.py", "tests/conftest.py")


def build_real(path: Path, uv: str) -> None:
    """A clone of this repository, with a uv venv of its dependencies, part of it compiled as after some use."""
    subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", PROJECT, path], check=True)
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, ".venv"], cwd=path, check=True)
    packages = ["-c", "constraints.txt", "--group", "dev", "packages/core/", "packages/langgraph_adapter/"]
    subprocess.run([uv, "pip", "install", "--quiet", "--python", ".venv", *packages], cwd=path, check=True)
    used = [each for name in ("lang*", "openai", "anthropic", "py*") for each in path.glob(f".venv/lib/*/*/{name}/")]
    subprocess.run([sys.executable, "-m", "compileall", "-qq", "-j0", *used], check=False)


def build_tenfold(real: Path, path: Path) -> None:
    """Only the top copy has a .git, since git would skip a nested repository and have less to do."""
    shutil.copytree(real, path, symlinks=True)
    for number in range(9):
        shutil.copytree(real, path / f"copy{number}", symlinks=True, ignore=shutil.ignore_patterns(".git"))


def describe(path: Path) -> str:
    sizes = [os.lstat(os.path.join(top, name)).st_size for top, _, names in os.walk(path) for name in names]
    return f"{len(sizes):,} files, {sum(sizes) / 1e6:,.0f} MB"


def read_all(path: Path) -> None:
    for top, _, names in path.walk():
        for name in names:
            if not (top / name).is_symlink():
                (top / name).read_bytes()


def edit(path: Path, files: int = len(_EDITED)) -> None:
    for name in _EDITED[-files:]:
        with (path / name).open("a") as file:
            file.write(f"# {os.urandom(8).hex()}\n")


def edited(path: Path) -> list[bytes]:
    return [(path / name).read_bytes() for name in _EDITED]


def write_random(path: Path, megabytes: int) -> None:
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(10**6))


def size_on_disk(path: Path) -> int:
    return sum(each.stat().st_size for each in path.rglob("*") if each.is_file() and each.name != "reserve")
