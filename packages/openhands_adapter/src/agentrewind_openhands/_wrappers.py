"""Where the SDK hands over to AgentRewind. For a conversation that has not enabled it, each passes through."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

from openhands.sdk import Agent, LocalConversation
from openhands.sdk.conversation.state import ConversationExecutionStatus as Status
from openhands.sdk.event import ActionEvent, Event
from openhands.sdk.mcp import MCPToolDefinition
from openhands.sdk.mcp.definition import MCPToolAction

from agentrewind_openhands import _internals, _tools
from agentrewind_openhands._session import Session, current
from agentrewind_openhands._settings import NAME, Settings
from agentrewind_openhands._turn import Turn

type Stock = Callable[..., Any]
type AsyncStock = Callable[..., Awaitable[None]]
type OnEvent = Callable[[Event], None]

_condensing = ContextVar("agentrewind_condensing", default=False)


def install() -> None:
    _wrap(LocalConversation, "__init__", _init)
    _wrap(LocalConversation, "run", _run)
    _wrap(LocalConversation, "arun", _arun)
    _wrap(LocalConversation, "condense", _condense)
    _wrap(LocalConversation, _internals.START_MCP_SERVERS, _start_mcp_servers)
    _wrap(Agent, "step", _step)
    _wrap(Agent, "astep", _astep)
    _wrap(Agent, _internals.RUN_TOOL, _run_tool)
    _wrap(Agent, _internals.RUN_CRITIC, _run_critic)
    _wrap(MCPToolDefinition, "action_from_arguments", _parse_arguments)


def _wrap(owner: type, name: str, wrapper: Stock) -> None:
    stock = getattr(owner, name)

    @wraps(stock)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(partial(stock, self), self, *args, **kwargs)

    setattr(owner, name, inspect.markcoroutinefunction(method) if inspect.iscoroutinefunction(wrapper) else method)


def _init(stock: Stock, conversation: LocalConversation, /, *args: Any, **kwargs: Any) -> None:
    Session.of(conversation).parent = current.get()
    stock(*args, **kwargs)


def _run(stock: Stock, conversation: LocalConversation) -> None:
    status = None
    with _running(conversation) as session:
        try:
            stock()
            status = conversation.state.execution_status
        finally:
            _close(session, status)


async def _arun(stock: AsyncStock, conversation: LocalConversation) -> None:
    status = None
    with _running(conversation) as session:
        try:
            await stock()
            status = conversation.state.execution_status
        finally:
            if session.turn:
                await _in_thread(session, lambda: _close(session, status))


def _condense(stock: Stock, _: LocalConversation) -> None:
    """It takes a step of the agent's, from any thread and at any moment, but that is no step of the run's."""
    token = _condensing.set(True)
    try:
        stock()
    finally:
        _condensing.reset(token)


def _step(stock: Stock, _: Agent, conversation: LocalConversation, on_event: OnEvent, *args: Any, **kw: Any) -> None:
    if not (session := Session.of(conversation)).has_own_run(conversation) or _condensing.get():
        stock(conversation, on_event, *args, **kw)
    elif session.status_before is None:
        _run(lambda: _step(stock, _, conversation, on_event, *args, **kw), conversation)
    elif (turn := session.open(conversation)).before_step():
        with _finish_held(conversation) as step:
            stock(conversation, _observed(session, on_event), *args, **kw)
        turn.after_step(step.finished)


async def _astep(
    stock: AsyncStock, _: Agent, conversation: LocalConversation, on_event: OnEvent, *args: Any, **kw: Any
) -> None:
    if not (session := Session.of(conversation)).has_own_run(conversation):
        await stock(conversation, on_event, *args, **kw)
    elif session.status_before is None:
        await _arun(lambda: _astep(stock, _, conversation, on_event, *args, **kw), conversation)
    else:
        turn: Turn = session.turn or await _in_thread(session, lambda: session.open(conversation))
        if await _in_thread(session, turn.before_step):
            with _finish_held(conversation) as step:
                await stock(conversation, _observed(session, on_event), *args, **kw)
            await _in_thread(session, lambda: turn.after_step(step.finished))


def _run_tool(stock: Stock, _: Agent, conversation: LocalConversation, action_event: ActionEvent) -> list[Event]:
    session = Session.of(conversation)
    # Older SDKs run parallel tools without the caller's context.
    token = current.set(session)
    try:
        return session.run_tool(conversation, action_event, lambda event: stock(conversation, event))
    finally:
        current.reset(token)


def _run_critic(stock: Stock, _: Agent, conversation: LocalConversation, event: Event) -> Any:
    """It reads the whole log, and would judge the agent by attempts that were abandoned."""
    if not Session.of(conversation).turn:
        return stock(conversation, event)
    return stock(SimpleNamespace(state=SimpleNamespace(events=conversation.state.active_branch())), event)


def _start_mcp_servers(stock: Stock, conversation: LocalConversation, mcp_config: dict[str, Any], **kw: Any) -> Any:
    """The plugin's server only says that this piece is missing. Here it is not, so the real tools take its place."""
    if NAME not in mcp_config or getattr(mcp_config[NAME], "enabled", True) is False:
        return stock(mcp_config, **kw)
    ours = []
    if not any(tool.name == NAME for tool in conversation.agent.tools):
        settings = Session.of(conversation).settings = Settings.for_plugin()
        ours = _tools.definitions(settings)
    return [*stock({name: server for name, server in mcp_config.items() if name != NAME}, **kw), *ours]


def _parse_arguments(stock: Stock, tool: MCPToolDefinition, arguments: dict[str, Any]) -> Any:
    """Ours reach the core unchecked, and are refused in the core's words."""
    return MCPToolAction(data=arguments) if _tools.is_ours(tool) else stock(arguments)


@contextmanager
def _running(conversation: LocalConversation) -> Iterator[Session]:
    session = Session.of(conversation)
    session.status_before, token = conversation.state.execution_status, current.set(session)
    try:
        yield session
    finally:
        session.status_before = None
        current.reset(token)


def _close(session: Session, status: Status | None) -> None:
    if turn := session.turn:
        try:
            turn.close(status)
        finally:
            session.turn = None


@contextmanager
def _finish_held(conversation: LocalConversation) -> Iterator[SimpleNamespace]:
    state, step = conversation.state, SimpleNamespace(finished=False)
    before = state.execution_status
    with _internals.finish_unannounced(state):
        yield step
        if state.execution_status == Status.FINISHED != before:
            step.finished, state.execution_status = True, before


def _observed(session: Session, on_event: OnEvent) -> OnEvent:
    def observed(event: Event) -> None:
        session.transcribe.generated(event)
        on_event(event)

    return observed


async def _in_thread[T](session: Session, work: Callable[[], T]) -> T:
    """A cancellation waits for it, as a rewind must not go on behind a conversation that has stopped."""
    loop = asyncio.get_running_loop()
    if session.turn:
        session.turn.branch.loop = loop
    # Not the loop's own pool, which a server can fill with requests that wait for this step to end.
    thread = ThreadPoolExecutor(1, "agentrewind")
    task, cancelled = loop.run_in_executor(thread, copy_context().run, work), None
    thread.shutdown(wait=False)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    result = task.result()
    if cancelled:
        raise cancelled
    return result
