"""Reaches a deepagents sandbox through its backend's public protocol."""

import asyncio
import contextvars
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any

from agentrewind import RewindError
from agentrewind.adapter import Remote, clip
from agentrewind_langgraph._backends import SANDBOX, is_backend, routes

if TYPE_CHECKING:
    from deepagents.backends.protocol import BackendProtocol

_SECONDS_FOR_A_CALL = 1_800
# A backend adds words of its own to the output, and may trim it.
_FRAMED = "printf 'agentrewind<'; {}; printf '>agentrewind %s.' $?"
_FRAME = re.compile(r"agentrewind<(.*)>agentrewind (\d+)\.", re.DOTALL)
_MACHINE = ("/proc/sys/kernel/random/boot_id", "/proc/self/ns/mnt")
_WHERE = 'echo "$(cat {} 2>/dev/null) $(readlink {} 2>/dev/null)"; pwd -P'.format(*_MACHINE)


class Sandbox:
    """A deepagents sandbox backend, and how much of it to cover. Making one contacts nothing.

    `workdir` is covered, and by default is where the backend's commands start. `paths` adds to it, and `protect` names
    paths to leave alone.
    """

    def __init__(
        self,
        backend: "BackendProtocol",
        paths: Iterable[str] = (),
        *,
        workdir: str | None = None,
        protect: Iterable[str] = (),
    ) -> None:
        self.backend = dict(routes(backend)).get("/")
        if not is_backend(self.backend, SANDBOX):
            raise RewindError(
                f"{type(self.backend).__name__} is not a sandbox backend, as it runs no commands. Name a directory."
            )
        self._paths, self._protect = _listed(paths), _listed(protect)
        self._workdir = workdir

    def reach(self, event_loop: asyncio.AbstractEventLoop | None) -> Remote | str:
        """A backend that runs its commands on this machine gives a directory."""
        backend: Any = self.backend
        if is_backend(backend, "LocalShellBackend"):
            return self._directory(str(backend.cwd))
        calls = _Calls(backend, event_loop)
        try:
            machine, _, start = calls.execute(_WHERE, None).removesuffix("\n").partition("\n")
            # Only now, as a backend may connect at its first call.
            calls.id = str(backend.id)
        except Exception as error:
            raise RewindError(f"Cannot reach the sandbox: {clip(str(error) or repr(error), 200)}") from error
        if machine == _this_machine():
            return self._directory(start)
        if (workdir := self._workdir or start) == "/" and "/" not in self._paths:
            raise RewindError(
                "The sandbox's commands start in /. Name the agent's directory, as in Sandbox(backend, "
                'workdir="/workspace"), or cover the whole machine with Sandbox(backend, ["/"]).'
            )
        return Remote(
            calls.execute,
            workdir,
            self._paths,
            get_id=calls.latest_id,
            upload=calls.upload,
            download=calls.download,
            protect=self._protect,
        )

    def _directory(self, start: str) -> str:
        if self._paths or self._protect:
            raise RewindError(
                "This backend runs its commands on this machine, where a rewind covers one directory. "
                "Leave out `paths` and `protect`, and use the config's `exclude`."
            )
        return os.path.realpath(self._workdir or start)


class _Calls:
    """These block. An async invocation uses the async methods, which are all that some backends have."""

    def __init__(self, backend: Any, event_loop: asyncio.AbstractEventLoop | None) -> None:
        self.id = ""
        self._backend, self._event_loop = backend, event_loop
        # A backend may find its thread's sandbox through the config, and the core calls from threads of its own.
        self._context = contextvars.copy_context()

    def latest_id(self) -> str:
        """A backend that stands for its thread's sandbox has none while it gets the next."""
        with suppress(Exception):
            self.id = str(self._context.copy().run(lambda: self._backend.id))
        return self.id

    def execute(self, script: str, variables: Mapping[str, str] | None) -> str:
        assignments = "".join(f"{name}={quote(value)} " for name, value in (variables or {}).items())
        output = self._call("execute", _FRAMED.format(f"{assignments}/bin/sh -c {quote(script)} </dev/null")).output
        if not (framed := _FRAME.search(output)) or framed[2] != "0":
            raise RewindError(_FRAME.sub(r"\1 (exit code \2)", output).strip()[-200:] or "It gave no output.")
        return framed[1]

    def upload(self, data: bytes, path: str) -> None:
        (response,) = self._call("upload_files", [(path, data)])
        if response.error:
            raise RewindError(f"Cannot upload {path}: {response.error}")

    def download(self, path: str) -> bytes:
        (response,) = self._call("download_files", [path])
        if response.error:
            raise RewindError(f"Cannot download {path}: {response.error}")
        return bytes(response.content)

    def _call(self, method: str, argument: Any) -> Any:
        def call() -> Any:
            if not self._event_loop:
                return getattr(self._backend, method)(argument)
            called = getattr(self._backend, f"a{method}")(argument)
            return asyncio.run_coroutine_threadsafe(called, self._event_loop).result(_SECONDS_FOR_A_CALL)

        return self._context.copy().run(call)


def _listed(paths: Iterable[str]) -> list[str]:
    return [os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


@cache
def _this_machine() -> str | None:
    with suppress(OSError):
        return f"{Path(_MACHINE[0]).read_text().strip()} {os.readlink(_MACHINE[1])}"
    return None
