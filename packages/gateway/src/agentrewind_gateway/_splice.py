"""Carries what a client has done to its history over to the real conversation. It changes neither."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby

from agentrewind_gateway._conversation import Conversation, Entry, Scribe
from agentrewind_gateway._request import Request
from agentrewind_gateway._wires.wire import Item, digest


def splice(base: Conversation, request: Request, scribe: Scribe, summary: str = "") -> Conversation:
    """The gateway's own calls in the last reply are left for the caller to answer."""
    items, known = request.items, len(base.keys)
    is_appended = request.keys[:known] == base.keys and not has_summary(items[known:], summary)
    echo = _appended_echo(base, items) if is_appended else _kept_echo(base, items)
    matches = dict(zip(range(known), range(known), strict=True)) if is_appended else _aligned(base, request, echo)

    ids: list[str] = base.ids[:] if is_appended else []
    for index in range(len(ids), len(items)):
        # The same again after a restart, and different for each "continue".
        made = digest(f"{ids[-1] if ids else ''} {request.keys[index]} {index}".encode())
        ids.append(base.ids[matches[index]] if index in matches else made)
    digests = [each.digest for each in items]

    entries = base.entries
    if not is_appended or digests[:known] != base.digests:
        edited = {ids[new]: items[new] for new, old in matches.items() if digests[new] != base.digests[old]}
        entries = [_edited(each, edited[each.id], scribe) if each.id in edited else each for each in entries]

    added = {
        index: [scribe.entry(ids[index], ids[index], items[index])]
        for index in range(known if is_appended else 0, len(items))
        if index not in matches
    }
    if echo and (reply := _as_received(base, [items[index] for index in echo], scribe)) is not None:
        added |= {index: [] for index in echo} | {echo[0]: [each._replace(source=ids[echo[0]]) for each in reply]}
        answered = {each.message.answers for each in reply} - {None}
        added |= {index: [] for index in added if items[index].content.answers in answered}

    if is_appended:
        entries = [*entries, *(entry for each in added.values() for entry in each)]
    else:
        last_reply = max((index for index, each in enumerate(items) if each.content.role == "assistant"), default=0)
        added = {at: [_as_typed(each, summary, at < last_reply) for each in new] for at, new in added.items()}
        entries = _merged(base, entries, ids, added, request)

    marked = {id: item for id, item in zip(ids, items, strict=True) if item.marked}
    spliced = Conversation(
        scribe, base.thread, request.hints.session, bool(request.tools), ids, request.keys, digests, marked, entries
    )
    spliced.withdrawn = base.withdrawn
    spliced.own_calls = base.own_calls & {call.id for call in spliced.last_step()[1]} if base.own_calls else set()
    return spliced


def has_summary(items: Sequence[Item], summary: str) -> bool:
    return bool(summary) and any(summary in each.content.text for each in items if each.content.role != "tool")


def holds_reply(base: Conversation, items: Sequence[Item]) -> bool:
    return bool(_kept_echo(base, items))


def _appended_echo(base: Conversation, items: Sequence[Item]) -> list[int]:
    """Where the client has put the last reply. It may have put a result between two of its calls."""
    calls, echo = _call_ids([each.item for each in base.reply]), list[int]()
    for index in range(len(base.keys), len(items)):
        said = items[index].content
        if said.role == "assistant" and (index == len(base.keys) + len(echo) or calls & _call_ids([items[index]])):
            echo.append(index)
    return echo


def _kept_echo(base: Conversation, items: Sequence[Item]) -> list[int]:
    """The same in a history that has been rewritten, where only its content can tell."""
    *_, last = [[], *_replies(items)]
    reply, echo = [each.item for each in base.reply], [items[index] for index in last]
    if _call_ids(reply) & _call_ids(echo):
        return last
    text = _text(reply)
    return last if text and not _call_ids(echo) and _text(echo).endswith(text) else []


def _as_received(base: Conversation, echo: Sequence[Item], scribe: Scribe) -> list[Entry] | None:
    """The model's own reply, as far as the client got it. None if the client's copy will do, or must."""
    made, got = _call_ids([each.item for each in base.reply]), _call_ids(echo)
    if not base.is_echo_wrong or got - made:
        return None
    return scribe.without_calls(base.reply, made - got - base.own_calls if got else made)


def _aligned(base: Conversation, request: Request, echo: Sequence[int]) -> dict[int, int]:
    """For each item that the client had before, where that was. In doubt it is the later of two that are alike."""
    keys = request.keys[: echo[0]] if echo else request.keys
    blocks = SequenceMatcher(None, keys[::-1], base.keys[::-1], autojunk=False).get_matching_blocks()
    matches = {
        len(keys) - 1 - new - step: len(base.keys) - 1 - old - step for new, old, size in blocks for step in range(size)
    }
    # A reply is not old just because it ends with the same words as one that is.
    for run in _replies(request.items):
        if not all(index in matches for index in run):
            for index in run:
                matches.pop(index, None)
    # What a person has just typed must not be taken for the same words in an abandoned step.
    kept = {each.id for each in base.entries}
    for index in reversed(range(len(request.items))):
        role = request.items[index].content.role
        if role in ("user", "system") and index in matches and base.ids[matches[index]] not in kept:
            del matches[index]
        if role != "system":
            break
    return matches


def _edited(entry: Entry, item: Item, scribe: Scribe) -> Entry:
    """A user's message with the same key has the same words, and who wrote them has been settled."""
    new = scribe.entry(entry.id, entry.source, item)
    return new._replace(message=entry.message) if item.content.role == "user" else new


def _as_typed(entry: Entry, summary: str, is_in_the_past: bool) -> Entry:
    """A rewind carries along what people have said, which must not take in a summary of the abandoned steps."""
    message = entry.message
    if message.role != "user" or not (is_in_the_past or (summary and summary in message.text)):
        return entry
    rest = "" if is_in_the_past else message.text.replace(summary, "").strip()
    return entry._replace(message=message._replace(text=rest) if rest else message._replace(role="note"))


def _merged(
    base: Conversation, entries: Sequence[Entry], ids: Sequence[str], added: dict[int, list[Entry]], request: Request
) -> list[Entry]:
    places = {id: index for index, id in enumerate(ids)}
    is_shortened = any(each.message.role == "assistant" and each.source not in places for each in entries)
    merged: list[Entry] = []
    waiting = sorted(added, reverse=True)
    for entry in entries:
        if (place := places.get(entry.source)) is None:
            continue
        # A summary covers the gateway's own steps too. The lessons are told again.
        if is_shortened and entry.id != entry.source and request.items[place].content.role != "assistant":
            continue
        while waiting and waiting[-1] < place:
            merged += added[waiting.pop()]
        merged.append(entry)
    merged += [entry for index in reversed(waiting) for entry in added[index]]
    return _paired(merged, base.own_calls) if base.has_diverged else merged


def _paired(entries: Sequence[Entry], to_be_answered: set[str]) -> list[Entry]:
    """Without a reply that has lost a result, or a result that has lost its call."""
    answered = {each.message.answers for each in entries} | to_be_answered
    paired: list[Entry] = []
    open_calls: set[str] = set()
    for is_models, group in groupby(entries, lambda each: each.message.role == "assistant"):
        run = list(group)
        if not is_models:
            paired += [each for each in run if not each.message.answers or each.message.answers in open_calls]
        elif (calls := _call_ids([each.item for each in run])) <= answered:
            paired += run
            open_calls |= calls
    return paired


def _replies(items: Sequence[Item]) -> list[list[int]]:
    runs = groupby(range(len(items)), lambda index: items[index].content.role == "assistant")
    return [list(run) for is_models, run in runs if is_models]


def _call_ids(items: Sequence[Item]) -> set[str]:
    return {call.id for each in items for call in each.content.calls}


def _text(items: Sequence[Item]) -> str:
    return "".join("".join(each.content.text.split()) for each in items if each.content.role == "assistant")
