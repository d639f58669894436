"""The answer to `read_checkpoint`. Every error here is written for the model."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

from agentrewind._environment.files.named_files import NamedFiles
from agentrewind._environment.files.rights import Rights
from agentrewind._environment.files.tree import is_directory
from agentrewind._errors import RewindError
from agentrewind._run import memory, past_files, some_files
from agentrewind._run.live import LiveRun
from agentrewind._text import size, some
from agentrewind._turn import requests
from agentrewind._turn.context import ToolCall

_PAGE = 8_000
"""In bytes."""


def answer(run: LiveRun, call: ToolCall) -> str:
    arguments = call.arguments
    number = requests.checkpoint(run.history, arguments.get("checkpoint"))
    path = run.history.locate(arguments.get("path") or "." if "path" in arguments else None)
    if to := arguments.get("copy_to"):
        return _copy(run, number, path, requests.text(to, "copy_to"))
    offset = requests.offset(arguments.get("offset"))
    rights = Rights.of_agent(run.sandbox)
    with run.store.using():
        files = some_files.for_model(run, number)
        rights.require_read(files, path, entry := files.require(path))
        if is_directory(entry):
            return _names(files, path, offset)
        chunks = past_files.content(run.history, files, path)
        if offset and offset >= entry.size:
            raise RewindError(f"{files.label(path)} has only {entry.size} bytes {files.when}.")
        data = _slice(chunks, offset)
    if b"\0" in data:
        return f"{files.label(path)} is a binary file of {size(entry.size)}. Use `copy_to` to work with it."
    if offset + len(data) == entry.size and len(data) <= _PAGE:
        return _decoded(data) or "(an empty file)"
    page = _page_of(data)
    end = offset + len(page)
    return f"{_decoded(page)}\n[Cut at byte {end:,} of {entry.size:,}. Ask again with offset={end} for more.]"


def _slice(chunks: Iterable[bytes], offset: int) -> bytes:
    """A page, and one byte more."""
    data = b""
    for chunk in chunks:
        data, offset = data + chunk[offset : offset + _PAGE + 1 - len(data)], max(offset - len(chunk), 0)
        if len(data) > _PAGE:
            break
    return data


def _page_of(data: bytes) -> bytes:
    """Whole lines, or else whole characters."""
    starts_of_characters = (end for end in range(_PAGE, _PAGE - 4, -1) if data[end] & 0xC0 != 0x80)
    return data[: data.rfind(b"\n", _PAGE // 2, _PAGE) + 1 or next(starts_of_characters, _PAGE)]


def _decoded(data: bytes) -> str:
    return data.decode(errors="replace")


def _names(files: NamedFiles, path: bytes, offset: int) -> str:
    lines = past_files.listing(files, path)
    if offset and offset >= len(lines):
        raise RewindError(f"{files.label(path)} has only {len(lines)} entries {files.when}.")
    sizes = accumulate(len(line.encode()) + 1 for line in lines[offset:])
    end = offset + max(sum(total <= _PAGE for total in sizes), 1)
    more = [f"[Cut at entry {end:,} of {len(lines):,}. Ask again with offset={end} for more.]"] * (end < len(lines))
    return "\n".join([*lines[offset:end], *more]) or "(an empty directory)"


def _copy(run: LiveRun, number: int, path: bytes, to: str) -> str:
    copy = some_files.copy(run, number, path, to)
    source, remarks = run.history.label(path), list(memory.facts(replace(copy.facts, reverted=None)))
    if (copy.facts.in_use or copy.facts.left) and not copy.facts.reverted:
        raise RewindError(" ".join(remarks))
    remarks += [f"It replaced: {some(copy.replaced, 10)}"] * bool(copy.replaced)
    remarks += [f"{copy.others:,} path(s) there that the checkpoint lacks were left as they are."] * bool(copy.others)
    return "\n".join([f"Copied {source} of checkpoint {number} to {copy.path}.", *remarks])
