"""The coding agent behind `agentrewind run`: a model, a shell and the middleware."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_core.language_models import BaseChatModel

from agentrewind import RewindError, plugins
from agentrewind.endpoints import KEY_VARIABLES
from agentrewind_langgraph import RewindMiddleware, rewind_tools
from agentrewind_langgraph._agent.calls import Caller, Tokens
from agentrewind_langgraph._agent.display import Display, say
from agentrewind_langgraph._agent.job import HARNESS, Job
from agentrewind_langgraph._agent.steering import ModelFailed, Steering

_PROMPT = (
    "You are a careful software engineer working in a repository. Use the shell to read, change and test it. "
    "A checkpoint of the files and of this conversation is saved before each of your turns. {advice}"
    "When the task is done and verified, reply with a short summary and no tool call."
)
_ADVICE = {
    ("list_checkpoints", "rewind"): "If you destroy something, or find that an early choice was wrong, use {} instead "
    "of piling up repairs. ",
    ("read_checkpoint",): "To see or get back a file as it was, use {}. ",
    ("find_break",): "If a command used to pass, {} finds the step that broke it. ",
    ("give_up",): "If the checks cannot be made to pass, say why with {}. ",
}


def work(job: Job, client: BaseChatModel) -> str:
    """Runs the agent to its end, and returns the run's status."""
    stop, display = threading.Event(), Display(job)
    rewinding = RewindMiddleware(
        job.workspace,
        job.config,
        store=job.options.store,
        run=job.name,
        resume=job.name if job.resuming else None,
        harness=HARNESS,
        details=job.details,
        withheld=KEY_VARIABLES,
        stop=stop,
    )
    caller = Caller(job.model, stop)
    middleware: list[Any] = [rewinding, _limit(job.options.max_steps), Steering(client, caller)]
    # `shell=True` would list it first, and providers bind a saved run's reasoning to the order of its tools.
    shell, *_ = rewind_tools(shell=True)
    agent = create_agent(client, [shell], system_prompt=_prompt(job), middleware=middleware)
    task: Any = {"messages": [("user", job.options.task)] if job.options.task else []}

    say(f"Run {job.name} in {job.place}, with {job.model}.")
    say(job.caution)
    plugins.register(display)
    try:
        with _stopping(stop):
            # One command at a time, in the order asked for. `max_steps` is the only limit.
            for update in agent.stream(task, {"max_concurrency": 1, "recursion_limit": 10**9}, stream_mode="updates"):
                display.show(update)
    except ModelFailed as error:
        raise RewindError(f"{error} To go on: {job.resume_command}") from error
    except KeyboardInterrupt:
        say(f"\nStopped. To go on: {job.resume_command}")
        raise
    finally:
        plugins.unregister(display)
        if caller.tokens != Tokens():
            say(str(caller.tokens))
    return display.status


def _prompt(job: Job) -> str:
    offered = {tool.name for tool in rewind_tools(job.config, workspace=job.workspace)}
    advice = (text.format(" and ".join(tools)) for tools, text in _ADVICE.items() if offered.issuperset(tools))
    return _PROMPT.format(advice="".join(advice))


def _limit(steps: int) -> Any:
    """LangChain's own limit adds a reply, and many models refuse to resume from one."""
    calls = count()

    @before_model(can_jump_to=["end"])
    def limit(state: Any, runtime: Any) -> dict[str, Any] | None:
        return {"jump_to": "end"} if next(calls) >= steps else None

    return limit


@contextmanager
def _stopping(stop: threading.Event) -> Iterator[None]:
    """A command runs in another thread and process group, where Ctrl-C does not reach it."""

    def handle(*_: object) -> None:
        stop.set()
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
