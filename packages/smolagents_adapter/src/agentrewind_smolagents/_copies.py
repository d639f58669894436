"""A deep copy of an interpreter's scopes. It is a pickle that never leaves this process."""

import inspect
import io
import math
import pickle
from collections.abc import Iterable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from smolagents import Model, MultiStepAgent, Tool

from agentrewind_smolagents._private_api import scope_of

LARGEST_VARIABLE = 128 * 2**20
_SHARED = (FunctionType, ModuleType, type, Tool, Model, MultiStepAgent)
_PLAIN = {int, float, str, bool, tuple, list, dict}

type Scope = dict[str, Any] | type


class Copy:
    def __init__(self, scopes: Iterable[Scope]) -> None:
        self._scopes = list(scopes)
        self._shared: dict[int, Any] = {id(scope): scope for scope in self._scopes}
        self.uncopied: set[str] = set()
        contents: list[dict[str, Any]] = []
        can_copy: dict[int, bool] = {}
        # The list grows as functions and classes with scopes of their own are found.
        for scope in self._scopes:
            variables = _variables(scope)
            for value in variables.values():
                if id(value) not in can_copy:
                    can_copy[id(value)] = self._can_copy(value)
            contents.append({name: value for name, value in variables.items() if can_copy[id(value)]})
            self.uncopied |= variables.keys() - contents[-1].keys()
        # In one pickle, so that two names for one list still name one list afterwards.
        self.pieces = self._dump(contents)

    def put_back(self) -> None:
        """Each scope is changed in place, as the functions that were defined in it hold on to it."""
        for scope, saved in zip(self._scopes, self._load(self.pieces), strict=False):
            later = _variables(scope).keys() - saved.keys() - self.uncopied
            if isinstance(scope, dict):
                scope.update(saved)
                for name in later:
                    del scope[name]
            else:
                for name, value in saved.items():
                    setattr(scope, name, value)
                for name in later:
                    delattr(scope, name)

    def _can_copy(self, value: object) -> bool:
        try:
            self._load(self._dump(value, LARGEST_VARIABLE))
        except Exception:
            return False
        return True

    def _dump(self, value: object, limit: float = math.inf) -> list[bytes]:
        pieces = []

        def write(piece: bytes) -> None:
            nonlocal limit
            if (limit := limit - memoryview(piece).nbytes) < 0:
                raise pickle.PicklingError("too large")
            pieces.append(memoryview(piece).tobytes("A"))

        class Pickler(pickle.Pickler):
            persistent_id = self._share

        Pickler(SimpleNamespace(write=write), protocol=5).dump(value)
        return pieces

    def _load(self, pieces: list[bytes]) -> Any:
        class Unpickler(pickle.Unpickler):
            persistent_load = self._shared.__getitem__

        return Unpickler(io.BytesIO(b"".join(pieces))).load()

    def _share(self, value: object) -> int | None:
        """The id of an object that the copy only refers to."""
        if type(value) in _PLAIN:
            return None
        if inspect.isfunction(getattr(type(value), "__del__", None)):
            raise pickle.PicklingError("dropping a copy would clean up what the original still uses")
        if not isinstance(value, _SHARED):
            return None
        if (scope := scope_of(value)) is not None and id(scope) not in self._shared:
            self._scopes.append(scope)
            self._shared[id(scope)] = scope
        self._shared[id(value)] = value
        return id(value)


def _variables(scope: Scope) -> dict[str, Any]:
    if isinstance(scope, dict):
        return dict(scope)
    return {name: value for name, value in vars(scope).items() if not name.startswith("__")}
