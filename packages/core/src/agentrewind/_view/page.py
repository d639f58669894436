"""Joins a report, the styles and the scripts into one page that may load nothing else."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from agentrewind._view.embedding import embedded

_SCRIPTS = ("elements.js", "graph.js", "timeline.js", "messages.js", "files.js", "details.js", "main.js")


def render(report: dict[str, Any]) -> bytes:
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(_asset("page.html"))
    parts = {"style": style, "style_hash": _hash(style), "script": script, "script_hash": _hash(script)}
    return template.render(parts, run=report, data=embedded(report)).encode(errors="backslashreplace")


def _asset(name: str) -> str:
    return (files("agentrewind._view") / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return b64encode(sha256(source.encode()).digest()).decode()
