"""The last place at which a command can be changed: inside a deepagents backend, below all that guards or traces it.

deepagents has no hook there, and a subclass reaches its base with `super()`. So each backend class's `execute` and
`aexecute` is wrapped, once. A wrapper changes nothing unless it is called from a tool that has been given a prefix.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from types import CodeType
from typing import Any, Protocol
from uuid import UUID
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from langchain_core.runnables.config import var_child_runnable_config

_METHODS = ("execute", "aexecute")
_STARTS_PROCESSES = {"subprocess", "Popen", "create_subprocess_shell", "create_subprocess_exec"}

type _Method = Callable[..., Any]


class HasPrefix(Protocol):
    prefix: str


prefixes: WeakValueDictionary[UUID, HasPrefix] = WeakValueDictionary()
"""What goes before the commands of a tool, by LangChain's id for that run of it."""

_lock = threading.Lock()
_wrapped: WeakSet[type] = WeakSet()
_runs_commands: WeakKeyDictionary[_Method, bool] = WeakKeyDictionary()
"""False for a method that hands its command to another, as a guard or a proxy does."""


@dataclass
class _Call:
    prefix: str | None
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    was_handed_on: bool = False
    response: Any = None


_outer: ContextVar[_Call | None] = ContextVar("agentrewind_execution", default=None)


def wrap_backends() -> bool:
    """Returns whether there were new ones."""
    protocol = getattr(sys.modules.get("deepagents.backends.protocol"), "SandboxBackendProtocol", None)
    if protocol is None:
        return False
    with _lock:
        # A method may come from a mixin that is no backend itself.
        new = {each for kind in _descendants(protocol) for each in kind.__mro__} - {*protocol.__mro__, *_wrapped}
        for kind in new:
            _wrapped.add(kind)
            for name in _METHODS:
                method = vars(kind).get(name)
                if inspect.isfunction(method) and not getattr(method, "__isabstractmethod__", False):
                    names = _names_in(method, kind, set())
                    _runs_commands[method] = names.isdisjoint(_METHODS) or not names.isdisjoint(_STARTS_PROCESSES)
                    setattr(kind, name, _wrapper(method))
    return bool(new)


def _wrapper(method: _Method) -> _Method:
    @wraps(method)
    def execute(backend: Any, /, *arguments: Any, **options: Any) -> Any:
        with _calling(method, arguments, options) as call:
            call.response = method(backend, *call.arguments, **call.options)
        return call.response

    @wraps(method)
    async def aexecute(backend: Any, /, *arguments: Any, **options: Any) -> Any:
        with _calling(method, arguments, options) as call:
            call.response = await method(backend, *call.arguments, **call.options)
        return call.response

    return aexecute if inspect.iscoroutinefunction(method) else execute


@contextmanager
def _calling(method: _Method, arguments: tuple[Any, ...], options: dict[str, Any]) -> Iterator[_Call]:
    if outer := _outer.get():
        outer.was_handed_on = True
    call = _Call(outer.prefix if outer else _prefix_of_this_tool(), arguments, options)
    command = arguments[0] if arguments else options.get("command")
    if call.prefix and _runs_commands[method] and isinstance(command, str) and command:
        if arguments:
            call.arguments = (call.prefix + command, *arguments[1:])
        else:
            call.options = options | {"command": call.prefix + command}
        call.prefix = ""
    token = _outer.set(call)
    try:
        yield call
    finally:
        _outer.reset(token)
    # A method may name `execute` and still run commands itself. AgentRewind's own first call to a sandbox shows that.
    has_run_it = call.prefix is None and not call.was_handed_on and getattr(call.response, "exit_code", None) == 0
    if has_run_it and not _runs_commands[method] and not wrap_backends():
        _runs_commands[method] = True


def _prefix_of_this_tool() -> str | None:
    callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
    run_id = getattr(callbacks, "parent_run_id", None)
    holder = prefixes.get(run_id) if run_id else None
    return holder.prefix if holder else None


def _descendants(kind: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(kind)
    for each in children:
        yield each
        yield from _descendants(each)


def _names_in(function: _Method, kind: type, seen: set[str]) -> set[str]:
    """Those that a method uses, itself or through other methods of its class."""
    names, codes = set[str](), [getattr(inspect.unwrap(function), "__code__", None)]
    while codes:
        if isinstance(code := codes.pop(), CodeType):
            names.update(code.co_names)
            codes.extend(code.co_consts)
    for name in names - {*_METHODS}:
        if name not in seen and inspect.isfunction(helper := vars(kind).get(name)):
            seen.add(name)
            names = names | _names_in(helper, kind, seen)
    return names
