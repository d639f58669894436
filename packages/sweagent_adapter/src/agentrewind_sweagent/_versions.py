"""Refuses an agent that is missing or untested, before importing it fails with less to say."""

from importlib.metadata import PackageNotFoundError, version

from packaging.specifiers import SpecifierSet

from agentrewind import RewindError

SUPPORTED = {"sweagent": "==1.1.*", "swe-rex": ">=1.4,<2", "mini-swe-agent": ">=2.4,<3"}


def require_sweagent() -> None:
    way_out = "Run `pip install -e .` in a clone of github.com/SWE-agent/SWE-agent. The published package is stale."
    _require("sweagent", way_out)
    _require("swe-rex")


def require_mini() -> None:
    _require("mini-swe-agent")


def _require(name: str, way_out: str | None = None) -> None:
    tested = SUPPORTED[name]
    way_out = way_out or f"Run `pip install '{name}{tested}'`."
    try:
        found = version(name)
    except PackageNotFoundError:
        raise RewindError(f"{name} is not installed in this Python environment. {way_out}") from None
    if not SpecifierSet(tested).contains(found, prereleases=True):
        raise RewindError(f"AgentRewind works with {name}{tested}, and is untested with {found}. {way_out}")
