"""Decides what each request is, and what the model gets for it. Use it from one thread."""

import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from agentrewind import RewindError
from agentrewind.adapter import PreparedRun, run_name
from agentrewind_gateway import _clients, _placement, _request
from agentrewind_gateway._clients.client import Client, Launch, Purpose
from agentrewind_gateway._conversation import Conversation, Scribe
from agentrewind_gateway._driver import Ask, Driver, PassOn, Say
from agentrewind_gateway._harness import NAME
from agentrewind_gateway._placement import DISTINCTIVE, Past, Placement
from agentrewind_gateway._processes import Processes
from agentrewind_gateway._request import Request
from agentrewind_gateway._secrets import Secrets
from agentrewind_gateway._settings import Settings
from agentrewind_gateway._splice import splice
from agentrewind_gateway._subagents import Subagents
from agentrewind_gateway._wires.wire import Item, Json, Reply, Wire

_MOST_REPLIES = 50
"""For one request. The client's own limits cannot see them."""
_BAD_REASONING = re.compile(rb"`signature` in `thinking`|invalid_encrypted_content")
_NEWER = (
    "The user has gone back to an earlier point of this conversation, but the files have not. They are as the later "
    "steps left them, so look before you rely on them."
)


@dataclass
class Ticket:
    """One request of the client's, from its arrival until its reply has ended."""

    wire: Wire
    body: Json
    headers: Mapping[str, str]
    port: int
    """The sender's."""
    purpose: Purpose | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    """Set when the client has hung up."""
    hidden: Mapping[str, Json] = field(default_factory=dict)
    """The tools whose calls the client must not see."""
    request: Request | None = None
    conversation: Conversation | None = None
    """What the model gets, unless the request passes as it came."""
    subagent: str | None = None
    replies: int = 0


class Send(NamedTuple):
    """For the upstream."""

    items: Sequence[Item] | None
    """None leaves the request as it came."""
    tools: Sequence[Json] = ()


class Busy:
    """The last step has not ended. Its client may have hung up just now."""


class Session:
    def __init__(self, settings: Settings, started: Client, launch: Launch, token: str) -> None:
        self.processes = Processes(token)
        self.steps = self.others = 0
        """How many requests of each kind have come."""
        self._settings, self._started, self._launch = settings, started, launch
        self._secrets, self._subagents = Secrets(launch.variables, token), Subagents()
        self._prepared: list[PreparedRun] = []
        self._in_step: Ticket | None = None
        self._last: Request | None = None
        self._summary = ""
        self._use(settings.name or run_name(launch.command[0].rpartition("/")[2][:30]))

    def begin(self, ticket: Ticket, may_wait: bool) -> Send | Say | Busy:
        self._secrets.learn(ticket.headers)
        request = _request.read(ticket.wire, ticket.body, ticket.headers, self._started, ticket.purpose, self._last)
        scribe = Scribe(request.wire, request.client, self._secrets)
        if field := request.wire.unsupported(request.body):
            self._refuse_unless_aside(request, ticket.port, field)
        placed = self._place(request, scribe) if request.items and not field else None
        purpose = self._purpose(request, placed, ticket.port) if request.items and not field else "aside"
        # A title may have been asked for first, and passed for a client with no tools.
        if purpose == "step" and self._in_step and not (request.tools and self._head and not self._head.has_tools):
            if may_wait and (request.hints.purpose or (placed and placed.base is self._head)):
                return Busy()
            purpose = "subagent" if request.may_call else "aside"
        ticket.request, ticket.purpose, ticket.body = request, purpose, request.body
        if purpose == "step":
            self._in_step = ticket
            outcome = self._step(request, placed, scribe, ticket.port)
            # After the step, as that may have changed the run.
            ticket.conversation, ticket.hidden = self._head, self.driver.tools_for(request)
            return self._send(ticket) if isinstance(outcome, Ask) else outcome
        self.others += 1
        if purpose == "subagent" and self._last:
            ticket.subagent = request.hints.subagent or " ".join(request.keys[: request.prompt_length + 1])
            self.driver.take_back(self._subagents.asks(ticket.subagent))
        ticket.conversation = self._aside(request, placed.base, scribe, ticket) if placed else None
        return self._send(ticket)

    def refused(self, ticket: Ticket, error: bytes) -> Send | None:
        """Reasoning is bound to the system prompt and the tools, which may have changed since a checkpoint.

        A client drops its own when it is refused, but knows nothing of what a rewind has brought back.
        """
        conversation = ticket.conversation
        is_ours = conversation and conversation.has_diverged and _BAD_REASONING.search(error)
        return self._send(ticket) if conversation and is_ours and conversation.drop_reasoning() else None

    def replied(self, ticket: Ticket, reply: Reply) -> Send | Say | PassOn:
        request = ticket.request
        assert request
        ticket.replies += 1
        self.driver.spent.add(reply.usage)
        if ticket is self._in_step:
            outcome = self.driver.replied(reply, ticket.stop)
            if isinstance(outcome, Ask) and ticket.replies >= _MOST_REPLIES:
                return Say(f"[AgentRewind] Stopped after {_MOST_REPLIES} replies in a row with no work in them.")
            return self._send(ticket) if isinstance(outcome, Ask) else outcome
        scribe = Scribe(request.wire, request.client, self._secrets)
        said = [scribe.own(each, "").message for each in reply.values]
        if not (calls := [call for each in said for call in each.calls]):
            text = "".join(each.text for each in said).strip()
            if len(text) >= DISTINCTIVE and not ticket.subagent and request.hints.purpose in (None, "compaction"):
                self._summary = text
        elif ticket.subagent:
            self._subagents.runs(ticket.subagent, [each.id for each in calls])
            self.driver.hand_out(request.client, calls)
        return PassOn()

    def end(self, ticket: Ticket) -> None:
        if ticket is self._in_step:
            self._in_step = None
            self.driver.request_ended()
        elif ticket.subagent:
            self._subagents.has_reply(ticket.subagent)
        self.driver.save_spent()

    def close(self, *, by_itself: bool) -> None:
        try:
            self.driver.end(by_itself=by_itself)
        finally:
            for run in self._prepared:
                run.drop_if_unused()

    def _use(self, name: str) -> None:
        settings, protected = self._settings, self._launch.protected
        config = settings.config_of(name)
        run = PreparedRun.prepare(
            name, settings.workspace, NAME, store=settings.store, config=config, protected=protected
        )
        self._prepared.append(run)
        self._past = Past(run)
        self._head: Conversation | None = None
        self._loaded: int | None = None
        """The checkpoint that the head was last read from."""
        self.driver = Driver(run, settings, protected, self._secrets, self.processes, self._subagents)

    def _place(self, request: Request, scribe: Scribe) -> Placement | None:
        # Another process may have had the run since the last turn.
        if not self.driver.is_open and (latest := self._past.refresh()):
            number, pointer = latest
            self.driver.thread = pointer["thread"]
            if pointer["writer"] != self.driver.harness.writer and not (self._head and self._loaded == number):
                self._head, self._loaded = self._past.conversation(number, scribe), number
        return _placement.place(request, self._head, self._past, scribe, self._summary)

    def _purpose(self, request: Request, placed: Placement | None, port: int) -> Purpose:
        last, hinted = self._last, request.hints.purpose
        if hinted not in (None, "step"):
            return hinted
        is_in_line = placed and placed.base is self._head
        if not is_in_line and self.processes.is_command(port):
            return "aside"
        if hinted:
            return hinted
        if self._head and self._head.has_tools and not request.may_call:
            return "compaction" if is_in_line else "aside"
        if placed or not last:
            return "step"
        if last.client is not request.client and last.client is not _clients.UNKNOWN and self.processes.sees_agent:
            return "aside"
        if not request.may_call:
            has_replies = any(each.content.role == "assistant" for each in request.items)
            return "step" if has_replies or request.prompt == last.prompt else "aside"
        # A subagent gets one task. A second one shows that the user has left a step unfinished, and started afresh.
        return "subagent" if self.driver.awaits_results and not _has_second_task(request.items) else "step"

    def _refuse_unless_aside(self, request: Request, port: int, field: str) -> None:
        if request.hints.purpose in (None, "step") and not self.processes.is_command(port):
            raise RewindError(
                f"AgentRewind cannot rewind a conversation that uses `{field}`, as the provider then holds part of it. "
                "Set the client to send its whole history with each request."
            )

    def _step(self, request: Request, placed: Placement | None, scribe: Scribe, port: int) -> Ask | Say:
        if not placed and not self._settings.name:
            placed = self._adopt(request, scribe)
        self.steps += 1
        self.processes.meet(port, request.client.helpers)
        if not request.hints.purpose:
            # Nothing says that an unknown client's subagent can outlive the call that started it.
            self.driver.take_back(self._subagents.forget_silent(at_once=True))
        head, last, remark = self._head, self._last, None
        if not placed and head and last and not (request.tools or head.has_tools) and head.scribe.wire is request.wire:
            placed = Placement(head)
        conversation = splice(placed.base if placed else Conversation(scribe), request, scribe, self._summary)
        if placed and placed.checkpoint is not None:
            remark = self._gone_back(conversation, placed.checkpoint)
        lacks_last_step = bool(head and request.keys == head.keys)
        if self._settings.directory:
            command = request.client.sandbox_command(self._launch, self.processes.program, request.hints)
            self.driver.harness.sandbox = command
        self._head, self._last, self._summary = conversation, request, ""
        outcome = self.driver.step(request, conversation, remark, lacks_last_step)
        assert not isinstance(outcome, PassOn)
        return outcome

    def _adopt(self, request: Request, scribe: Scribe) -> Placement | None:
        """A conversation that is resumed with no name must not get its abandoned steps back."""
        if len(request.items) < 3 or not any(each.content.role == "assistant" for each in request.items):
            return None
        for run in self.driver.run.neighbours():
            if Past(run).has(request):
                self.driver.end(by_itself=False)
                self._use(run.name)
                return self._place(request, scribe)
        return None

    def _gone_back(self, conversation: Conversation, checkpoint: int) -> str | None:
        head = self._head
        if not head or conversation.thread != head.thread:
            # The run's checkpoints have gone on in another tree, so this begins a third.
            conversation.thread = Conversation(conversation.scribe).thread
            return _NEWER
        kept = set(conversation.ids)
        typed = [each.id for each in head.entries if each.message.role == "user"]
        conversation.withdrawn = [id for id in dict.fromkeys([*head.withdrawn, *typed]) if id not in kept]
        latest = self._past.refresh()
        has_acted = head.reply or (latest and latest[0] > checkpoint + 1)
        return f"{_NEWER} Checkpoint {checkpoint} has the files that match." if has_acted else None

    def _aside(self, request: Request, base: Conversation, scribe: Scribe, ticket: Ticket) -> Conversation:
        if ticket.purpose == "compaction" and (step := self._step_inside(request)):
            self._step(step, Placement(base), scribe, ticket.port)
            self.driver.request_ended()
            base = self._head or base
        base = replace(base, reply=scribe.without_calls(base.reply, base.own_calls), own_calls=set())
        return splice(base, request, scribe)

    def _step_inside(self, compaction: Request) -> Request | None:
        """A compaction in mid-turn brings a step's results, which no later history will have."""
        head, last = self._head, self._last
        if self._in_step or not (head and last and self.driver.awaits_results):
            return None
        step = replace(last, items=compaction.items[:-1], keys=compaction.keys[:-1])
        has_results = _placement.continues(head, step) and step.items[-1].content.role in ("tool", "system")
        return step if has_results else None

    def _send(self, ticket: Ticket) -> Send:
        """What is no step gets the gateway's tools too, as the cache and signed reasoning are bound to them."""
        if not (ticket.conversation and ticket.request):
            return Send(None)
        return Send(ticket.conversation.for_model(), _named(self.driver.tools_for(ticket.request)))


def _named(tools: Mapping[str, Json]) -> list[Json]:
    return [
        schema
        if name == schema["name"]
        else schema
        | {"name": name, "description": f"{schema['description']}\nAgentRewind's notes call it `{schema['name']}`."}
        for name, schema in tools.items()
    ]


def _has_second_task(items: Sequence[Item]) -> bool:
    said = [each.content for each in items]
    return any(a.role == "assistant" and not a.calls and b.role == "user" for a, b in pairwise(said))
