"""Byte strings of any size, cut where their content says so that an edit stores only its neighbourhood."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Any

from pyfastcdc import FastCDC

from agentrewind._errors import RewindError
from agentrewind._store.objects import NODE, Objects, Ref, encode_node

WHOLE_FILE = 1 << 20
"""Files up to this size are one object."""

_FILE_CHUNK = 256 << 10
_JSON_CHUNK = 4 << 10
_FAN_OUT = 32

# A value that holds itself ends in a RecursionError, which costs less than looking for one.
encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def put_stream(objects: Objects, stream: Any) -> Ref:
    """`stream` is anything with `readinto`."""
    chunks = (bytes(chunk.data) for chunk in FastCDC(_FILE_CHUNK).cut_stream(stream))
    return join(objects, [ref for batch in batched(chunks, 8) for ref in objects.put_many(list(batch))])


def put_json(objects: Objects, value: Any) -> Ref:
    with only_json():
        data = encode(value).encode()
    return put_text(objects, data)


@contextmanager
def only_json() -> Iterator[None]:
    """Around `encode`."""
    try:
        yield
    except (TypeError, ValueError, RecursionError) as error:
        raise RewindError(f"Only JSON values can be saved: {error}. Convert it first.") from error


def put_text(objects: Objects, data: bytes) -> Ref:
    """In small chunks, so that text which grows shares all but its end with what it was."""
    if 0 < len(data) < _JSON_CHUNK:
        return objects.put(data)
    chunks = (bytes(chunk.data) for chunk in FastCDC(_JSON_CHUNK).cut_buf(data))
    return join(objects, [ref for batch in batched(chunks, 256) for ref in objects.put_many(list(batch))])


def read(objects: Objects, ref: Ref) -> Iterator[bytes]:
    if ref.startswith(NODE):
        for child in objects.children(ref):
            yield from read(objects, child)
    else:
        yield objects.get(ref)


def read_json(objects: Objects, ref: Ref) -> Any:
    return json.loads(b"".join(read(objects, ref)))


def join(objects: Objects, refs: list[Ref], fan_out: int = _FAN_OUT) -> Ref:
    """Build a tree over chunks. Groups end on a hash, so an insertion does not shift the later ones."""
    while len(refs) > 1:
        groups: list[list[Ref]] = [[]]
        for ref in refs:
            group = groups[-1]
            if len(group) >= 4 * fan_out or (len(group) > 1 and group[-1][-1] % fan_out == 0):
                groups.append([])
            groups[-1].append(ref)
        nodes = (encode_node(None, group) for group in groups)
        refs = [ref for batch in batched(nodes, 256) for ref in objects.put_many(list(batch), NODE)]
    return refs[0] if refs else objects.put(b"")
