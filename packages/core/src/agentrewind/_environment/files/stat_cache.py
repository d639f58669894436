"""The stats behind a tree, kept so that a new process need not read unchanged files again."""

import io
import sqlite3
from typing import NamedTuple

import msgpack
import zstandard

from agentrewind._environment.files.tree import Entry
from agentrewind._sandbox.guest.scan import Seen


class Cached(NamedTuple):
    tree: Entry
    known: dict[bytes, dict[bytes, Seen]]
    skipped: set[bytes]


def save(db: sqlite3.Connection, key: bytes, cached: Cached) -> None:
    body = io.BytesIO()
    with zstandard.ZstdCompressor(level=1, write_checksum=True).stream_writer(body, closefd=False) as stream:
        # A time beyond 64 bits becomes one that matches nothing, so that its file is read again.
        stream.write(msgpack.packb([cached.tree, cached.known, list(cached.skipped)], default=lambda _: -1))
    db.execute("REPLACE INTO scans VALUES (?, ?, ?)", (key, cached.tree.ref, body.getvalue()))


def load(db: sqlite3.Connection, key: bytes) -> Cached | None:
    row = db.execute("SELECT body FROM scans WHERE key = ?", (key,)).fetchone()
    if row is None:
        return None
    try:
        data = zstandard.ZstdDecompressor().decompressobj().decompress(row[0])
        tree, known, skipped = msgpack.unpackb(data, use_list=False)
    except (zstandard.ZstdError, ValueError):
        return None  # Only a cache: the files are read again.
    return Cached(Entry(*tree), known, set(skipped))
