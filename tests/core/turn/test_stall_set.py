"""Replays the model-labelled set in benchmarks/stalls."""

import re
from pathlib import Path

from benchmarks.stalls import labelled
from benchmarks.stalls.scoring import score

MANUAL = Path(__file__).parents[3] / "docs/stalls.md"


def test_the_manual_has_the_score_and_names_every_mistake():
    result, manual = score(), MANUAL.read_text()
    assert result.table() in manual
    assert sorted(re.findall(r"^\| Missed \| (.*?) \|", manual, re.M)) == result.missed
    assert sorted(re.findall(r"^\| False notice \| (.*?) \|", manual, re.M)) == result.false_notices


def test_the_recordings_are_of_the_scripts_as_they_stand():
    recorded = {name: [step.command for step in steps] for name, steps in labelled.recordings().items()}
    assert recorded == {name: script.commands for name, script in labelled.scripts().runs.items()}
