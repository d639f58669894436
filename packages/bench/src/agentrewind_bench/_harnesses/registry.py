"""Finds a harness among the plugins."""

from collections.abc import Mapping

import pluggy

from agentrewind import RewindError
from agentrewind.adapter import clip


class _Hooks:
    @pluggy.HookspecMarker("agentrewind")
    def agentrewind_bench_harnesses(self) -> Mapping[str, str] | None:
        """For each name that `--harness` takes, a module with `work(assignment)`."""


def module_of(harness: str) -> str:
    manager = pluggy.PluginManager("agentrewind")
    manager.add_hookspecs(_Hooks)
    manager.load_setuptools_entrypoints("agentrewind")
    known: dict[str, str] = {
        name: module for each in manager.hook.agentrewind_bench_harnesses() for name, module in each.items()
    }
    if module := known.get(harness):
        return module
    raise RewindError(f"There is no harness called {clip(harness, 40)}. Choose from {', '.join(sorted(known))}.")
