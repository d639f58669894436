"""Rewinding for `create_agent` and deepagents."""

import threading
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, hook_config
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime
from langgraph.types import Command

from agentrewind import RewindError
from agentrewind.adapter import ConfigSource, ToolCall
from agentrewind_langgraph._agent_host import AgentHost, Update
from agentrewind_langgraph._host import ModelWait, host_of_tool
from agentrewind_langgraph._internals.nesting import AgentLoop
from agentrewind_langgraph._places import PathName, Workspace
from agentrewind_langgraph._settings import Settings, checked_settings
from agentrewind_langgraph._shells import ToolWatch
from agentrewind_langgraph._threads import in_thread
from agentrewind_langgraph._tools import is_chosen_by_config, rewind_tools

type _Request = ModelRequest[Any]
type _Response = ModelResponse[Any]
type _ToolResult = ToolMessage | Command[Any]

_SKIPPED = "[AgentRewind] Skipped, because the run was rewound."

# Other middleware runs inside our `wrap_model_call`, and what it writes is the agent's. So a callback marks the wait.
_model_wait: ContextVar[ModelWait | None] = ContextVar("agentrewind_model_wait", default=None)
register_configure_hook(_model_wait, inheritable=False)
# It is not inherited either, so that a subagent's own takes its place.
_tool_watch: ContextVar[ToolWatch | None] = ContextVar("agentrewind_tool_watch", default=None)
register_configure_hook(_tool_watch, inheritable=False)


class RewindState(AgentState[Any]):
    rewind_token: NotRequired[Annotated[str | None, PrivateStateAttr]]
    rewind_run: NotRequired[Annotated[str | None, PrivateStateAttr]]
    rewind_visit: NotRequired[Annotated[str | None, PrivateStateAttr]]
    rewind_status: NotRequired[Annotated[str | None, OmitFromInput]]


class RewindMiddleware(AgentMiddleware[RewindState, Any]):
    """Checkpoints the state and the workspace before each model call, and adds the tools. List it first.

    `workspace` is a directory, a `Container`, a sandbox backend or a `Sandbox`, or a function of the thread id.
    `carry` names state keys that only go forward, such as your own count of spending. `shell` adds a persistent bash.
    `resume` names a run to go on with from the store alone, such as a fork or one that was pulled.

    The rest is for an application. `run` names the run. `harness` and `details` are kept with it, and `saved_run`
    reads them. `withheld` variables reach no command. Setting `stop` ends the shell's command, as Ctrl-C would.
    """

    state_schema = RewindState

    def __init__(
        self,
        workspace: Workspace,
        config: ConfigSource | None = None,
        *,
        store: PathName | None = None,
        carry: Collection[str] = (),
        shell: bool = False,
        resume: str | None = None,
        run: str | None = None,
        harness: str = "RewindMiddleware",
        details: Mapping[str, Any] | None = None,
        withheld: Collection[str] = (),
        stop: threading.Event | None = None,
    ) -> None:
        if None not in (run, resume) and run != resume:
            raise RewindError("`run` and `resume` name different runs. Leave one out.")
        self._settings = replace(
            checked_settings(harness, workspace, config, store, carry),
            run=run if resume is None else resume,
            resumes=resume is not None,
            details=details,
            withheld=[withheld] if isinstance(withheld, str) else withheld,
            stop=stop,
        )
        self._hosts: dict[int, AgentHost] = {}
        self._lock = threading.Lock()
        self.tools = rewind_tools(self._settings.config, shell=shell)

    def before_agent(self, state: RewindState, runtime: Runtime[Any]) -> Update | None:
        """Opens the turn, so that what other middleware writes from here on is the agent's."""
        return self._host_of_node().before_agent(state)

    async def abefore_agent(self, state: RewindState, runtime: Runtime[Any]) -> Update | None:
        return await in_thread(self._host_of_node().before_agent, state)

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: RewindState, runtime: Runtime[Any]) -> Update | None:
        return self._host_of_node().before_model(state)

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: RewindState, runtime: Runtime[Any]) -> Update | None:
        return await in_thread(self._host_of_node().before_model, state)

    def wrap_model_call(self, request: _Request, handler: Callable[[_Request], _Response]) -> _Response:
        host = self._host()
        if (added := host.before_request(request.state, request.messages)) is None:
            return _skipped(host)
        with _setting(_model_wait, ModelWait(host)):
            return _replied(host, added, handler(_to_send(request, host, added)))

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response:
        host = self._host()
        if (added := await in_thread(host.before_request, request.state, request.messages)) is None:
            return _skipped(host)
        with _setting(_model_wait, ModelWait(host)):
            return _replied(host, added, await handler(_to_send(request, host, added)))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        host, call = self._host(), _call(request)
        turn = host.before_tool(request.state)
        with turn.tool(call, pauses=GraphBubbleUp) as is_wanted:
            if not is_wanted:
                return ToolMessage(_SKIPPED, tool_call_id=call.id, status="error")
            shell = host.sessions.around(request, turn)
            try:
                with shell, _setting(host_of_tool, host), _setting(_tool_watch, host.watch(call)):
                    return handler(request)
            except GraphBubbleUp as pause:
                host.tool_raised(call.id, pause)
                raise

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        host, call = self._host(), _call(request)
        turn = await in_thread(host.before_tool, request.state)
        async with turn.tool(call, pauses=GraphBubbleUp) as is_wanted:
            if not is_wanted:
                return ToolMessage(_SKIPPED, tool_call_id=call.id, status="error")
            shell = await in_thread(host.sessions.around, request, turn)
            try:
                async with shell:
                    with _setting(host_of_tool, host), _setting(_tool_watch, host.watch(call)):
                        return await handler(request)
            except GraphBubbleUp as pause:
                await in_thread(host.tool_raised, call.id, pause)
                raise

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: RewindState, runtime: Runtime[Any]) -> Update | None:
        return self._host_of_node().after_agent(state)

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: RewindState, runtime: Runtime[Any]) -> Update | None:
        return await in_thread(self._host_of_node().after_agent, state)

    def _host_of_node(self) -> AgentHost:
        """These hooks are nodes of the graph, and must not use up the agent's `recursion_limit`."""
        AgentLoop().allow_a_step()
        return self._host()

    def _host(self) -> AgentHost:
        loop = AgentLoop()
        with self._lock:
            if loop.identity not in self._hosts:
                self._hosts[loop.identity] = AgentHost(self._settings, loop, settings_of)
                loop.at_exit(lambda error: self._hosts.pop(loop.identity).end(error))
            return self._hosts[loop.identity]


def settings_of(middleware: object) -> Settings | None:
    return middleware._settings if isinstance(middleware, RewindMiddleware) else None


@contextmanager
def _setting[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    outer = variable.set(value)
    try:
        yield
    finally:
        variable.reset(outer)


def _to_send(request: _Request, host: AgentHost, added: list[AnyMessage]) -> _Request:
    """Only the turn knows which tools work in this thread's workspace, and with the config that its run has kept."""
    tools = [tool for tool in request.tools if not is_chosen_by_config(tool) or tool.name in host.offered]
    return request.override(messages=[*request.messages, *added], tools=tools)


def _skipped(host: AgentHost) -> _Response:
    """A reply with no calls ends the loop, and `after_agent` leads back to the step boundary."""
    return _replied(host, [], ModelResponse([AIMessage(_SKIPPED)]))


def _replied(host: AgentHost, added: list[AnyMessage], response: _Response) -> _Response:
    """What was added stays ahead of the reply, as providers bind a reply's reasoning to all that came before it."""
    wants_tools = any(isinstance(message, AIMessage) and message.tool_calls for message in response.result)
    host.model_may_end = not wants_tools or response.structured_response is not None
    return replace(response, result=[*added, *response.result])


def _call(request: ToolCallRequest) -> ToolCall:
    return ToolCall(request.tool_call["id"] or "", request.tool_call["name"], request.tool_call["args"])
