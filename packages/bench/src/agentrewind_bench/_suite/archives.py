"""Directories travel as tar archives, since an episode may run in a container on another machine."""

import io
import os
import subprocess
import tarfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from agentrewind import RewindError
from agentrewind.adapter import clip
from agentrewind_bench._errors import InfrastructureError, TooLarge

LIMIT = 10**9


def pack(directory: Path, names: Iterable[str]) -> bytes:
    """With the tar program, which keeps times to the nanosecond."""
    return _tar("--format=posix", "-cf", "-", "-C", os.fspath(directory), "--", *names)


def unpack(archive: bytes, directory: Path) -> None:
    _tar("--no-same-owner", "-xpf", "-", "-C", os.fspath(directory), given=archive)


def gather(paths: dict[str, Path]) -> bytes:
    """Files of a suite under new names, owned by root and without Python's caches."""
    buffer, size = io.BytesIO(), 0

    def admit(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        require_small(size := size + member.size, member.name)
        return None if "__pycache__" in PurePosixPath(member.name).parts else _for_root(member)

    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, path in paths.items():
            archive.add(path.resolve(), name, filter=admit)
    return buffer.getvalue()


def of_text(name: str, text: str) -> bytes:
    buffer, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(content := text.encode())
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def published_workspace(path: Path, task: str) -> bytes:
    """A task's <id>.tar.gz, whose files may lie at its top or in a directory named for the task or `workspace`."""
    buffer, size = io.BytesIO(), 0
    try:
        with tarfile.open(path) as source, tarfile.open(fileobj=buffer, mode="w") as archive:
            members = []
            for member in source:
                require_small(size := size + member.size, path.name)
                if member.name.startswith("/") or ".." in PurePosixPath(member.name).parts or member.isdev():
                    raise RewindError(f"{path} holds {clip(member.name, 100)}, which cannot be part of a workspace.")
                members.append(member)
            top = _top([PurePosixPath(member.name) for member in members], task)
            for member in members:
                if PurePosixPath(member.name).is_relative_to(top):
                    content = source.extractfile(member) if member.isfile() else None
                    link = _moved(member.linkname, top) if member.islnk() else member.linkname
                    archive.addfile(_for_root(member.replace(name=_moved(member.name, top), linkname=link)), content)
    except (tarfile.TarError, EOFError, ValueError) as error:
        raise RewindError(f"{path} is not a whole tar archive ({clip(str(error), 100)}). Fetch it again.") from error
    return buffer.getvalue()


def require_small(size: int, what: str) -> None:
    if size > LIMIT:
        raise TooLarge(f"A workspace or verifier may hold 1 GB, and {clip(what, 100)} takes it past that.")


def _top(names: list[PurePosixPath], task: str) -> PurePosixPath:
    for owner in (f"tasks/{task}", task):
        if all(name.is_relative_to(owner) or PurePosixPath(owner).is_relative_to(name) for name in names):
            inner = PurePosixPath(owner, "workspace")
            return inner if any(name.is_relative_to(inner) for name in names) else inner.parent
    return PurePosixPath("workspace" if all(name.parts[:1] in ((), ("workspace",)) for name in names) else ".")


def _moved(name: str, top: PurePosixPath) -> str:
    return str("workspace" / PurePosixPath(name).relative_to(top))


def _for_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname, member.pax_headers = 0, 0, "", "", {}
    return member


def _tar(*arguments: str, given: bytes = b"") -> bytes:
    done = subprocess.run(["tar", *arguments], input=given, capture_output=True)
    # 1 says that a file changed as it was read, as the log of an agent's server does.
    if done.returncode > 1:
        raise InfrastructureError(f"tar failed: {clip(done.stderr.decode(errors='replace'), 300)}")
    return done.stdout
