"""Lets an adapter find out at start-up, and not in mid-rewind, that its harness has changed inside."""

from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from operator import attrgetter
from pkgutil import resolve_name

from agentrewind._errors import RewindError


def require_private_api(tested: Mapping[str, str], *names: str, of: object = None) -> None:
    """`tested` maps distributions to versions. A name is like `module:Class.method`, or an attribute `of` an object."""
    for name in names:
        try:
            resolve_name(name) if of is None else attrgetter(name)(of)
        except (ImportError, AttributeError) as error:
            versions = ", ".join(f"{each} {known} (you have {_installed(each)})" for each, known in tested.items())
            raise RewindError(
                f"AgentRewind needs {name}, which is not there: {error}. It is tested with {versions}. "
                "Install those versions, or upgrade AgentRewind."
            ) from error


def _installed(distribution: str) -> str:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return "none"
