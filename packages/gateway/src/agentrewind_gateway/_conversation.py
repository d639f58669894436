"""The real conversation, and the history of the client's that it stands for."""

import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple, TypedDict

from agentrewind.adapter import Context, Message, ToolCall
from agentrewind_gateway._clients.client import Client
from agentrewind_gateway._secrets import MASK, Secrets
from agentrewind_gateway._wires.wire import Item, Json, Wire, digest, marks_in


class Entry(NamedTuple):
    id: str
    source: str
    """The id of the client's item that it is, stands for or came after. It stays for as long as that does."""
    item: Item
    message: Message
    saved: Json
    """The item's value with no secret in it."""


@dataclass(frozen=True)
class Scribe:
    """Makes entries."""

    wire: Wire
    client: Client
    secrets: Secrets

    def entry(self, id: str, source: str, item: Item) -> Entry:
        saved = self.secrets.masked(item)
        said = item.content if saved is item.value else self.wire.read(saved)
        message = Message(id, said.role, said.text, said.calls, said.answers, said.failed, said.attachments)
        return Entry(id, source, item, self.client.understood(message), saved)

    def own(self, value: Json, source: str) -> Entry:
        return self.entry(uuid.uuid4().hex[:20], source, self.wire.item(value))

    def without_calls(self, reply: Sequence[Entry], calls: Collection[str]) -> list[Entry]:
        if not calls:
            return list(reply)
        values = self.wire.without_calls([each.item.value for each in reply if each.message.role == "assistant"], calls)
        others = [each for each in reply if each.message.role != "assistant" and each.message.answers not in calls]
        return [*(self.own(value, reply[0].source) for value in values), *others]


class Pointer(TypedDict):
    """Tells, without reading a checkpoint's context, whether a client's history passed through it."""

    starts: list[tuple[int, str]]
    """The length and `anchor` of the history, and of its `stem`."""
    primer: int
    thread: str
    session: str | None
    writer: str


class _State(TypedDict):
    wire: str
    history: list[str]
    entries: list[tuple[str, str, bool, Json]]
    reply: list[tuple[str, str, bool, Json]]
    has_tools: bool
    is_echo_wrong: bool
    own_calls: list[str]
    summed_up: int
    withdrawn: list[str]
    task: list[tuple[str, str, bool, Json]]


def anchor(wire: Wire, keys: Sequence[str]) -> str:
    return digest(" ".join([wire.name, *keys]).encode())


def is_of_a_step(key: str) -> bool:
    """Whether its item is the model's or a tool's."""
    return key.startswith(("a", "t"))


@dataclass
class Conversation:
    scribe: Scribe
    thread: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Names one tree of checkpoints."""
    session: str | None = None
    """The client's own name for it."""
    has_tools: bool = False

    ids: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    """These three are of the client's history. An item with no entry is abandoned, or has others in its place."""
    marked: dict[str, Item] = field(default_factory=dict)
    """Those of its items that have a cache mark, by id."""

    entries: list[Entry] = field(default_factory=list)
    reply: list[Entry] = field(default_factory=list)
    """The model's last. It joins the entries once the client sends it back, which shows that it arrived."""
    is_echo_wrong: bool = False
    """Whether the client was shown more or less than that."""
    own_calls: set[str] = field(default_factory=set)
    """The ids of the last reply's calls to the gateway's tools, until they have been run."""
    primer: int = 0
    """How many of the client's items it began with. Examples and greetings among them prove nothing."""
    summed_up: int = 0
    """The length of the client's history up to the end of a summary in it."""
    withdrawn: list[str] = field(default_factory=list)
    """The ids of messages that the user has edited away."""
    task: list[Entry] = field(default_factory=list)
    """The first prompt as it was last typed, if it has been edited."""

    @property
    def has_diverged(self) -> bool:
        return self.is_echo_wrong or [each.id for each in self.entries] != self.ids

    @property
    def stem(self) -> int:
        """The length of the client's history up to the end of its last step, or of the summary that stands for that."""
        ends = (at + 1 for at in reversed(range(self.primer, len(self.keys))) if is_of_a_step(self.keys[at]))
        return max(next(ends, 0), self.summed_up)

    def shared_with(self, keys: Sequence[str]) -> int:
        return sum(takewhile(bool, map(str.__eq__, self.keys, keys)))

    def withdraw(self, ids: Iterable[str]) -> None:
        """Those of these messages that the client's history no longer has."""
        kept = set(self.ids)
        self.withdrawn = [id for id in dict.fromkeys(ids) if id not in kept]

    def own(self, value: Json) -> Entry:
        return self.scribe.own(value, self.ids[-1])

    def accept_reply(self) -> None:
        """The model is asked again, with no word from the client."""
        self.entries += self.reply
        self.reply, self.is_echo_wrong = [], True

    def last_step(self) -> tuple[list[ToolCall], list[Message]]:
        """The calls of the model's last reply, and all that has come since."""
        end = len(self.entries)
        while end and self.entries[end - 1].message.role != "assistant":
            end -= 1
        start = end
        while start and self.entries[start - 1].message.role == "assistant":
            start -= 1
        calls = [call for each in self.entries[start:end] for call in each.message.calls]
        return calls, [each.message for each in self.entries[end:]]

    def set_result(self, call: str, text: str, failed: bool) -> None:
        """Each call to the gateway's tools has one from the start, so that no failure can leave it without."""
        place = next(at for at in reversed(range(len(self.entries))) if self.entries[at].message.answers == call)
        entry = self.scribe.own(self.scribe.wire.result(call, text, failed), self.entries[place].source)
        self.entries[place] = entry._replace(message=entry.message._replace(failed=failed))

    def drop_reasoning(self) -> bool:
        """Whether there was any."""
        entries, scribe = self.entries, self.scribe
        self.entries = []
        for entry in entries:
            if not entry.item.content.has_reasoning:
                self.entries.append(entry)
            elif value := scribe.wire.without_reasoning(entry.item.value):
                self.entries.append(scribe.entry(entry.id, entry.source, scribe.wire.item(value)))
        return any(each.item.content.has_reasoning for each in entries)

    def for_model(self) -> list[Item]:
        """With the client's cache marks. Its last one moves to the end, unless the end is as the client sent it."""
        items = [each.item for each in self.entries]
        if not (self.marked and items):
            return items
        places = {each.id: index for index, each in enumerate(self.entries) if each.id in self.marked}
        *_, last = marked = list(self.marked.items())
        is_moved = self.entries[-1].id != self.ids[-1] or last[0] not in places
        for id, item in marked[:-1] if is_moved else marked:
            if id in places and items[places[id]].digest == item.digest:
                items[places[id]] = Item(item.marked or item.value, item.content, item.continues)
        if is_moved:
            end, mark = items[-1], next(marks_in(last[1].marked or {}))
            items[-1] = Item(self.scribe.wire.marked(end.value, mark), end.content, end.continues)
        return items

    def to_context(self, writer: str, *, with_reply: bool) -> Context:
        def rows(entries: Sequence[Entry]) -> list[tuple[str, str, bool, Json]]:
            return [(each.id, each.source, each.item.continues, each.saved) for each in entries]

        wire = self.scribe.wire
        state = _State(
            wire=wire.name,
            history=[*map(" ".join, zip(self.ids, self.keys, self.digests, strict=True))],
            entries=rows(self.entries),
            reply=rows(self.reply),
            has_tools=self.has_tools,
            is_echo_wrong=self.is_echo_wrong,
            own_calls=sorted(self.own_calls),
            summed_up=self.summed_up,
            withdrawn=self.withdrawn,
            task=rows(self.task),
        )
        starts = [(length, anchor(wire, self.keys[:length])) for length in sorted({self.stem, len(self.keys)} - {0})]
        pointer = Pointer(starts=starts, primer=self.primer, thread=self.thread, session=self.session, writer=writer)
        messages = (each.message for each in (*self.entries, *(self.reply if with_reply else ())))
        return Context(
            [each for each in messages if each.text or each.calls or each.role != "assistant"], state, pointer
        )

    @classmethod
    def from_context(cls, context: Context, scribe: Scribe) -> "Conversation":
        state: _State = context.state
        messages = {each.id: each for each in context.transcript}

        def entry(row: Sequence[Any]) -> Entry:
            id, source, continues, saved = row
            item = scribe.wire.item(saved, continues)
            value = scribe.secrets.unmasked(item)
            made = scribe.entry(id, source, item if value is saved else scribe.wire.item(value, continues))
            return made._replace(message=messages.get(id, made.message))

        entries = [*map(entry, state["entries"])]
        ids, keys, digests = map(list, zip(*map(str.split, state["history"]), strict=True))
        # Only the client still knows an earlier gateway's token, so its copy is to count as an edit.
        masked = {each.id for each in entries if MASK in each.item.encoded}
        digests = ["?" if id in masked else each for id, each in zip(ids, digests, strict=True)]
        return cls(
            scribe,
            context.pointer["thread"],
            context.pointer["session"],
            state["has_tools"],
            ids,
            keys,
            digests,
            entries=entries,
            reply=[*map(entry, state["reply"])],
            is_echo_wrong=state["is_echo_wrong"],
            own_calls=set(state["own_calls"]),
            primer=context.pointer["primer"],
            summed_up=state["summed_up"],
            withdrawn=state["withdrawn"],
            task=[*map(entry, state["task"])],
        )
