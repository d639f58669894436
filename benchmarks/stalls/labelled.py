"""The set's two files: the labelled scripts, and what running them gave."""

from pathlib import Path
from typing import Literal

import msgspec

SCRIPTS = Path(__file__).with_name("scripts.yaml")
RECORDINGS = Path(__file__).with_name("recordings.jsonl")


class Script(msgspec.Struct, forbid_unknown_fields=True):
    label: Literal["loop", "healthy"]
    project: str
    commands: list[str]
    setup: str = ":"
    """Runs before the first checkpoint."""


class Scripts(msgspec.Struct, forbid_unknown_fields=True):
    projects: dict[str, dict[str, str]]
    """The files of each."""
    runs: dict[str, Script]


class RecordedStep(msgspec.Struct, omit_defaults=True):
    run: str
    command: str
    output: str
    failed: bool = False
    changed_count: int = 0
    changed: list[str] = []
    versions: dict[str, list[str]] = {}


def scripts() -> Scripts:
    return msgspec.yaml.decode(SCRIPTS.read_bytes(), type=Scripts)


def recordings() -> dict[str, list[RecordedStep]]:
    runs: dict[str, list[RecordedStep]] = {}
    for step in msgspec.json.Decoder(RecordedStep).decode_lines(RECORDINGS.read_bytes()):
        runs.setdefault(step.run, []).append(step)
    return runs
