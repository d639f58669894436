"""Whether the SDK in this environment is one that the adapter can drive, and what to do if not."""

from importlib.metadata import PackageNotFoundError, version

from packaging.specifiers import SpecifierSet

from agentrewind import RewindError
from agentrewind.plugins import Finding
from agentrewind_openhands._names import SDK, SDK_VERSIONS


def installed(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None


def obstacle() -> Finding | None:
    if not (found := installed(SDK)):
        return Finding(SDK, "note", "not installed", f"To use it: pip install '{SDK}{SDK_VERSIONS}'")
    if SpecifierSet(SDK_VERSIONS).contains(found, prereleases=True):
        return None
    if not installed("openhands"):
        return Finding(SDK, "problem", f"{found} is not supported", f"Install {SDK}{SDK_VERSIONS}.")
    # Another version would break that command.
    remedy = (
        "To protect it, run `agentrewind wrap -- openhands`, which comes with the gateway package. "
        "For SDK programs and the agent server, install AgentRewind in another environment."
    )
    detail = f"{found} is pinned by the `openhands` command, which works as before but is too old for the plugin"
    return Finding(SDK, "note", detail, remedy)


def require_supported() -> None:
    # A program that was frozen may have the SDK and no record of its version.
    if installed(SDK) and (found := obstacle()):
        raise refusal(found)


def refusal(finding: Finding) -> RewindError:
    return RewindError(f"{finding.subject}: {finding.detail}. {finding.remedy}")
