"""The `rewind` section, as both agents' YAML readers hand it over."""

from collections.abc import Mapping
from typing import Any

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import clip


def read_section(section: Any) -> RewindConfig:
    if isinstance(section, RewindConfig):
        return section
    if not isinstance(section, Mapping | None):
        raise RewindError(f"`rewind` must hold lines like `max_rewinds: 10`, not {clip(repr(section), 60)}.")
    values = {str(key): value for key, value in (section or {}).items()}
    # To their readers, `off` is a flag.
    if values.get("on_stall") is False:
        values["on_stall"] = "off"
    try:
        return RewindConfig(**values)
    except RewindError as error:
        raise RewindError(f"In the `rewind` section, {error}") from None
