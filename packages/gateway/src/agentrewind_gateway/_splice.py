"""Carries what a client has done to its history over to the real conversation. It changes neither."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile

from agentrewind_gateway._conversation import Conversation, Entry, Scribe, is_of_a_step
from agentrewind_gateway._request import Request
from agentrewind_gateway._wires.wire import Item, digest, is_unique


def splice(base: Conversation, request: Request, scribe: Scribe, summary: str = "") -> Conversation:
    items, known = request.items, len(base.keys)
    is_summed_up = has_summary([each for each in items[known:] if each.content.role != "assistant"], summary)
    is_appended = request.keys[:known] == base.keys and not is_summed_up
    echo = _echo_at(known, base, items) if is_appended else _echo_anywhere(base, request)
    matches = dict(zip(range(known), range(known), strict=True)) if is_appended else _aligned(base, request, echo)

    ids: list[str] = base.ids[:] if is_appended else []
    for index in range(len(ids), len(items)):
        # The same again after a restart, and different for each "continue".
        made = digest(f"{ids[-1] if ids else ''} {request.keys[index]} {index}".encode())
        ids.append(base.ids[matches[index]] if index in matches else made)
    digests = [each.digest for each in items]
    marked = {id: item for id, item in zip(ids, items, strict=True) if item.marked}
    spliced = Conversation(
        scribe, base.thread, request.hints.session, bool(request.tools), ids, request.keys, digests, marked
    )
    spliced.withdrawn = base.withdrawn
    spliced.primer = min(base.primer, base.shared_with(request.keys[: base.primer])) if known else len(items)

    entries = base.entries
    if not is_appended or digests[:known] != base.digests:
        edited = {ids[new]: items[new] for new, old in matches.items() if digests[new] != base.digests[old]}
        entries = [_edited(each, edited[each.id], scribe) if each.id in edited else each for each in entries]

    new = [index for index in range(known if is_appended else 0, len(items)) if index not in matches]
    summaries = [index + 1 for index in new if _is_summary(items[index], request, summary)]
    is_still_summed_up = request.keys[: base.summed_up] == base.keys[: base.summed_up]
    spliced.summed_up = max(summaries, default=base.summed_up if is_still_summed_up else 0)
    added = {index: [scribe.entry(ids[index], ids[index], items[index])] for index in new}
    if echo and (reply := _as_received(base, items[echo[0] :], len(echo), scribe)) is not None:
        added |= {index: [] for index in echo} | {echo[0]: [each._replace(source=ids[echo[0]]) for each in reply]}
        spliced.own_calls = base.own_calls & {each.message.answers for each in reply}

    if is_appended:
        spliced.entries = [*entries, *(entry for each in added.values() for entry in each)]
        return spliced
    last_reply = max((index for index, each in enumerate(items) if each.content.role == "assistant"), default=0)
    added = {at: [_as_typed(each, summary, at < last_reply) for each in some] for at, some in added.items()}
    kept = set(ids)
    is_shortened = any(is_of_a_step(key) and id not in kept for id, key in zip(base.ids, base.keys, strict=True))
    if not (is_shortened or has_summary(items, summary)):
        # An edit takes the replies to a prompt with it. One whose reply stays was trimmed, or is now sent plain.
        if not (echo or any(at < last_reply and items[at].content.role == "user" for at in added)):
            unanswered = set(base.ids[base.stem :])
            gone = (each.id for each in entries if each.message.role == "user" and each.id in unanswered)
            spliced.withdraw([*base.withdrawn, *gone])
        entries = _adopted(entries, base.ids, kept)
    merged = _merged(entries, ids, added, request, is_shortened)
    spliced.entries = _paired(merged) if base.has_diverged else merged
    return spliced


def has_summary(items: Sequence[Item], summary: str) -> bool:
    return bool(summary) and any(summary in each.content.text for each in items if each.content.role != "tool")


def _is_summary(item: Item, request: Request, summary: str) -> bool:
    said = item.content
    if said.role == "user" and request.client.words_a_summary(said.text):
        return True
    return said.role != "assistant" and has_summary([item], summary)


def holds_reply(base: Conversation, request: Request) -> bool:
    """Whether the model's last reply is the last one in the request, by its content."""
    return bool(_last_if_echo(base, request))


def _echo_at(start: int, base: Conversation, items: Sequence[Item]) -> list[int]:
    """Where the client has put the last reply. It may have put a result between two of its calls."""
    calls, echo = _calls([each.item for each in base.reply]), list[int]()
    for index in range(start, len(items)):
        is_next = index == start + len(echo)
        if items[index].content.role == "assistant" and (is_next or calls & _calls([items[index]])):
            echo.append(index)
    return echo


def _echo_anywhere(base: Conversation, request: Request) -> list[int]:
    """The same in a history that has been rewritten."""
    shared = base.shared_with(request.keys)
    return _last_if_echo(base, request) or (_echo_at(shared, base, request.items) if 0 < base.stem <= shared else [])


def _last_if_echo(base: Conversation, request: Request) -> list[int]:
    *_, last = [[], *_replies(request.items)]
    if not last or last[0] < base.shared_with(request.keys):
        return []
    reply, echo = [each.item for each in base.reply], [request.items[index] for index in last]
    if _calls(reply) & _calls(echo):
        return last
    text = _text(reply)
    return last if text and not _calls(echo) and _text(echo).endswith(text) else []


def _as_received(base: Conversation, since: Sequence[Item], length: int, scribe: Scribe) -> list[Entry] | None:
    """The model's own reply, as far as the client got it. None if the client's copy will do, or must.

    The first `length` items of `since` are that copy, which may only refer to its calls.
    """
    made, answered = _call_ids([each.item for each in base.reply]), {each.content.answers for each in since}
    if not base.is_echo_wrong or _call_ids(since[:length]) - made:
        return None
    got = made & {*_call_ids(since), *answered}
    reply = scribe.without_calls(base.reply, made - got - base.own_calls if got else made)
    return [each for each in reply if not (each.message.answers and each.message.answers in answered - base.own_calls)]


def _aligned(base: Conversation, request: Request, echo: Sequence[int]) -> dict[int, int]:
    """For each item that the client had before, where that was. In doubt it is the later of two that are alike."""
    shared = base.shared_with(request.keys)
    # Past the last step, only what is word for word the same is old.
    keys, known = (
        ([], []) if 0 < base.stem <= shared else (request.keys[shared : echo[0] if echo else None], base.keys[shared:])
    )
    blocks = SequenceMatcher(None, keys[::-1], known[::-1], autojunk=False).get_matching_blocks()
    last, last_known = shared + len(keys) - 1, len(base.keys) - 1
    matches = {last - new - step: last_known - old - step for new, old, size in blocks for step in range(size)}
    # A reply is not old just because it ends with the same words as one that is.
    for run in _replies(request.items):
        if not all(index in matches or index < shared for index in run):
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
    # Nor is anything after a new first prompt old, though the client may repeat its instructions there.
    if not (base.stem or echo):
        last_turn = takewhile(lambda at: request.items[at].content.role != "assistant", range(last, shared - 1, -1))
        typed = [at for at in last_turn if request.items[at].content.role == "user" and at not in matches]
        matches = {new: old for new, old in matches.items() if not typed or new < typed[-1]}
    return matches | {index: index for index in range(shared)}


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


def _adopted(entries: Sequence[Entry], earlier_ids: Sequence[str], kept: set[str]) -> list[Entry]:
    """What the gateway added after a message outlives that message, as the files do."""
    heirs: dict[str, str] = {}
    heir = next((id for id in earlier_ids if id in kept), "")
    for id in earlier_ids:
        heirs[id] = heir = id if id in kept else heir
    return [each if each.id == each.source else each._replace(source=heirs.get(each.source, heir)) for each in entries]


def _merged(
    entries: Sequence[Entry], ids: Sequence[str], added: dict[int, list[Entry]], request: Request, is_shortened: bool
) -> list[Entry]:
    places = {id: index for index, id in enumerate(ids)}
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
    return merged + [entry for index in reversed(waiting) for entry in added[index]]


def _paired(entries: Sequence[Entry]) -> list[Entry]:
    """Without a reply that has lost a result, or a result that has lost its call."""
    runs = [list(run) for _, run in groupby(entries, lambda each: each.message.role == "assistant")]
    paired: list[Entry] = []
    calls: set[str] = set()
    is_opaque = False
    for run, after in zip(runs, [*runs[1:], []], strict=True):
        if run[0].message.role != "assistant":
            for each in run:
                paired += [each] * (is_opaque or each.message.answers in (None, *calls))
                calls -= {each.message.answers}
            continue
        calls, is_opaque = _call_ids([each.item for each in run]), any(each.item.is_reference for each in run)
        if calls <= {each.message.answers for each in after}:
            paired += run
        else:
            calls = set()
    return paired


def _replies(items: Sequence[Item]) -> list[list[int]]:
    runs = groupby(range(len(items)), lambda index: items[index].content.role == "assistant")
    return [list(run) for is_models, run in runs if is_models]


def _call_ids(items: Sequence[Item]) -> set[str]:
    return {call.id for each in items for call in each.content.calls}


def _calls(items: Sequence[Item]) -> set[str]:
    return {call.id if is_unique(call.id) else repr(call) for each in items for call in each.content.calls}


def _text(items: Sequence[Item]) -> str:
    return "".join("".join(each.content.text.split()) for each in items if each.content.role == "assistant")
