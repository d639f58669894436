"""Finds a Python on a remote machine or brings one, and starts the `guest` package on it."""

import posixpath
from contextlib import suppress
from functools import partial
from importlib import resources
from shlex import join, quote

from agentrewind._errors import RewindError
from agentrewind._sandbox import guest, interpreters
from agentrewind._sandbox.channel import BOOTSTRAP, LIST_PYTHONS, Channel, SandboxLost
from agentrewind._sandbox.guest.rules import scratch_name
from agentrewind._sandbox.interpreters import Interpreter
from agentrewind._sandbox.remote.pipe import CommandPipe
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.remote.transfer import Transfer
from agentrewind._text import clip

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def start(remote: Remote, named_python: str | None) -> Channel:
    transfer, python = Transfer(remote), '"$python" -I -S -B -c'
    spool = transfer.new_spool()
    script = f"""{{ {LIST_PYTHONS}; }} | while read -r python; do
{python} {quote(_relay())} {scratch_name()} {quote(spool)} {python} {quote(BOOTSTRAP)} </dev/null 2>/dev/null &&
break; done; :"""
    if pipes := transfer.run(script, None):
        with suppress(SandboxLost):
            return Channel(CommandPipe(transfer, pipes, spool))
    sources = interpreters.on_this_machine(named_python)
    return interpreters.bring(sources, partial(_start_brought, transfer), partial(_platform, transfer), "sandbox")


def _platform(transfer: Transfer) -> str:
    machine = transfer.run("uname -m", None).strip()
    return f"linux/{_ARCHITECTURES.get(machine, clip(machine, 20))}"


def _start_brought(transfer: Transfer, interpreter: Interpreter) -> Channel:
    file, spool = transfer.stored(interpreter.archive), transfer.new_spool()
    # The agent's PATH is the one that finds `tar` in an image such as NixOS's.
    unpack = f"NAME={scratch_name()}; archive() {{ base64 -d <{quote(file)}; }}\n{interpreters.UNPACK}"
    try:
        directory = interpreters.unpacked(transfer.run(unpack, None))
    finally:
        transfer.remove(posixpath.dirname(file))
    try:
        server = interpreter.command(directory)
        relay = join([*server[:-1], _relay(), scratch_name(), spool, *server])
        aside = 'AGENTREWIND_LD_PRELOAD="${LD_PRELOAD-}" LD_PRELOAD='
        said, _, pipes = transfer.run(f"{aside} {relay} </dev/null 2>&1 || echo", None).rpartition("\n")
        if not pipes:
            raise RewindError(clip(said.replace(directory, "").strip(), 200) or "it ended at once")
        return Channel(CommandPipe(transfer, pipes, spool), directory)
    except BaseException:
        transfer.remove(directory)
        raise


def _relay() -> str:
    return resources.files(guest).joinpath("relay.py").read_text("utf-8")
