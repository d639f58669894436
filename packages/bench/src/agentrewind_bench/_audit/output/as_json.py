"""The report for programs."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

from agentrewind_bench._audit.figures.bootstrap import Estimate
from agentrewind_bench._audit.report import Report
from agentrewind_bench._audit.verdict import Verdict


def print_json(report: Report) -> None:
    plain = _plain(report)
    # A task's score is the same for all its attempts, so skipping has no part within tasks to tell apart.
    for skip in plain["skips"]:
        for key in ("between", "between_interval", "within", "within_interval"):
            del skip[key]
    print(json.dumps(plain, indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if not is_dataclass(value):
        return value
    plain: dict[str, Any] = {}
    for field in fields(value):
        member = getattr(value, field.name)
        if isinstance(member, Estimate):
            plain |= {field.name: member.value, f"{field.name}_interval": member.interval}
        elif isinstance(member, Verdict):
            plain |= {"verdict": member.sentence, "verdict_kind": member.kind}
        else:
            plain["continue" if field.name == "continuing" else field.name] = _plain(member)
    return plain
