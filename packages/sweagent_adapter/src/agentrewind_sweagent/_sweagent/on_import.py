"""After `agentrewind sweagent enable`, every start of Python loads this. So it imports next to nothing."""

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_COMMANDS = ("sweagent.run.run_single", "sweagent.run.run_batch")


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        from agentrewind import RewindError
        from agentrewind_sweagent._sweagent.launch import accept_section

        try:
            accept_section(module)
        except RewindError as error:
            # The stock command goes on, and refuses the section.
            print(f"agentrewind: {error}", file=sys.stderr)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "list[str] | None", target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _COMMANDS else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def watch() -> None:
    sys.meta_path.insert(0, _Finder)  # type: ignore[arg-type]
