"""An agent's context, which is any JSON value, as objects in the store.

It is a blob of JSON like any other, but its long lists are encoded message by message and cut only between messages.
So a batch of messages can be read alone, and one that has not changed is the same object at every step. A batch is a
few KiB rather than one message, as each object costs a look-up at every step. docs/store.md has the details.
"""

import json
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import batched, groupby
from operator import getitem
from typing import Any, NamedTuple
from zlib import crc32

import msgpack

from agentrewind._store import blobs
from agentrewind._store.objects import NODE, Objects, Ref

type Keys = tuple[str, ...]
"""The way to a value through the JSON objects around it."""

_SMALLEST_BATCH = 4 << 10
_USUAL_EXCESS = 3 << 10
_LARGEST_BATCH = 32 << 10
_LARGE_MESSAGE = 64 << 10
# Every step writes the last node of each level again, so they are small.
_FAN_OUT = 8
_LARGE = "batch"
"""The value of a node whose one child is the blob of a batch that is too large for one object."""
# Past these it is data and no conversation, and visiting each item would be slow.
_MOST_MESSAGES = 50_000
_MOST_KEYS = 100
_DEEPEST = 8
# The encoder makes several copies of what it is given.
_ENCODED_AT_ONCE = 256


class _Messages(NamedTuple):
    keys: Keys
    encoded: list[bytes]


def put(objects: Objects, context: Any) -> Ref:
    texts: list[list[bytes]] = [[]]
    lists: list[_Messages] = []
    with blobs.only_json():
        for piece in _encode(context, ()):
            if isinstance(piece, _Messages):
                lists.append(piece)
                texts.append([])
            else:
                texts[-1].append(piece)
    children = [blobs.put_text(objects, b"".join(texts[0]))]
    for messages, text in zip(lists, texts[1:], strict=True):
        children += [_put_list(objects, messages.encoded), blobs.put_text(objects, b"".join(text))]
    return objects.put_node([each.keys for each in lists], children) if lists else children[0]


def read(objects: Objects, ref: Ref) -> Any:
    return blobs.read_json(objects, ref)


def require_whole(objects: Objects, ref: Ref) -> None:
    deque(blobs.read(objects, ref), maxlen=0)


def long_lists(objects: Objects, ref: Ref) -> dict[Keys, Ref]:
    """The lists that can be read a batch at a time. A short context has none, nor does one of format 1."""
    children, value = _node(objects, ref)
    return dict(zip(map(tuple, value), children[1::2], strict=True)) if isinstance(value, list) else {}


def outline(objects: Objects, ref: Ref) -> Any:
    """The context with its `long_lists` empty."""
    children, value = _node(objects, ref)
    texts = children[::2] if isinstance(value, list) else [ref]
    return json.loads(b"".join(chunk for text in texts for chunk in blobs.read(objects, text)))


def sections(objects: Objects, ref: Ref) -> list[Ref]:
    """What a long list, or a section of one, is made of. Empty for a batch."""
    children, value = _node(objects, ref)
    return [] if value == _LARGE else children


def read_batch(objects: Objects, ref: Ref) -> list[Any]:
    return list(json.loads(b"[%b]" % b"".join(blobs.read(objects, ref)).removeprefix(b",")))


def is_label(value: Any, children: int) -> bool:
    """Whether `put` may give a node this value."""
    if isinstance(value, list) and children == 2 * len(value) + 1:
        return all(isinstance(keys, list) and all(isinstance(key, str) for key in keys) for keys in value)
    return bool(value == _LARGE)


def is_labelled_truly(objects: Objects, ref: Ref, context: Any) -> bool:
    """Whether one who reads a context a list at a time sees what `read` gives."""
    try:
        lists = long_lists(objects, ref).items()
        return all(reduce(getitem, keys, context) == read_batch(objects, items) for keys, items in lists)
    except (LookupError, TypeError, ValueError):
        return False


def _node(objects: Objects, ref: Ref) -> tuple[list[Ref], Any]:
    children, value = msgpack.unpackb(objects.get(ref)) if ref.startswith(NODE) else ([], None)
    return children, value


def _encode(value: Any, keys: Keys) -> Iterator[bytes | _Messages]:
    if isinstance(value, list | tuple) and len(value) <= _MOST_MESSAGES:
        encoded = [each for some in batched(value, _ENCODED_AT_ONCE) for each in _encode_each(some)]
        yield b"["
        yield _Messages(keys, encoded) if sum(map(len, encoded)) >= _SMALLEST_BATCH else b",".join(encoded)
        yield b"]"
    elif isinstance(value, dict) and 0 < len(value) <= _MOST_KEYS and len(keys) < _DEEPEST and all(map(_is_key, value)):
        for number, (key, item) in enumerate(value.items()):
            yield f"{',' if number else '{'}{blobs.encode(key)}:".encode()
            yield from _encode(item, (*keys, key))
        yield b"}"
    else:
        yield blobs.encode(value).encode()


def _encode_each(messages: Sequence[Any]) -> list[bytes]:
    """With one call of the encoder, as a call takes longer than a short message does."""
    divided = [divider := secrets.token_hex(16)] * (2 * len(messages) - 1)
    divided[::2] = messages
    return blobs.encode(divided)[1:-1].encode().split(f',"{divider}",'.encode())


def _is_key(key: object) -> bool:
    """Whether a node can hold it."""
    return type(key) is str and key.isprintable()


def _put_list(objects: Objects, messages: list[bytes]) -> Ref:
    refs = []
    for is_large, batches in groupby(_batches(messages), lambda batch: len(batch) > _LARGE_MESSAGE):
        if is_large:
            # Cut up, so that one which grows costs only its new end.
            refs += [objects.put_node(_LARGE, [blobs.put_text(objects, batch)]) for batch in batches]
        else:
            refs += [ref for some in batched(batches, 256) for ref in objects.put_many(list(some))]
    return blobs.join(objects, refs, _FAN_OUT)


def _batches(messages: Iterable[bytes]) -> Iterator[bytes]:
    """A message's own bytes say whether it ends a batch, so a change to one leaves the batches after it as they are."""
    batch: list[bytes] = []
    size = 0
    for message in messages:
        if size and len(message) > _LARGE_MESSAGE:
            yield b",".join(batch)
            batch, size = [b""], 0
        batch.append(message)
        size += len(message)
        if size >= _SMALLEST_BATCH and (size >= _LARGEST_BATCH or crc32(message) % _USUAL_EXCESS < len(message)):
            yield b",".join(batch)
            # The next starts with a comma.
            batch, size = [b""], 0
    if size:
        yield b",".join(batch)
