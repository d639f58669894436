"""A reader written from docs/store.md alone. If it breaks, so do existing stores: raise the format."""

import json
import os
import random
import sqlite3
from contextlib import closing

import msgpack
import pytest
import zstandard
from blake3 import blake3

from agentrewind import RewindError, Run


class Reader:
    def __init__(self, store, db):
        self.store, self.db = store, db

    def get(self, ref):
        pack, start, length = self.db.execute("SELECT pack, start, length FROM objects WHERE ref = ?", [ref]).fetchone()
        with open(self.store / f"packs/{pack}.pack", "rb") as file:
            data = zstandard.decompress(os.pread(file.fileno(), length, start))
        assert blake3(data).digest() == ref[1:]
        return data

    def blob(self, ref):
        return self.get(ref) if ref[:1] == b"d" else b"".join(map(self.blob, msgpack.unpackb(self.get(ref))[0]))

    def value(self, ref):
        return msgpack.unpackb(self.get(ref))[1]

    def directory(self, ref):
        names, entries = self.value(ref)
        if isinstance(names, int):
            return {name: item for slot in entries if slot for name, item in self.directory(slot).items()}
        return {name: self.entry(*entry) for name, entry in zip(names, entries, strict=True)}

    def entry(self, kind, mode, uid, gid, mtime_ns, size, ref, link):
        return self.directory(ref) if kind == "d" else (kind, self.blob(ref)) if kind in ("f", "l") else None


def test_the_documented_format_is_enough_to_read_a_checkpoint(workspace, store):
    large = random.Random(0).randbytes(2_000_000)
    messages = [large[start : start + 500].hex() for start in range(0, 50_000, 500)]
    context = {"step": 1, "messages": messages}
    (workspace / "many").mkdir()
    for number in range(100):
        (workspace / f"many/{number}").write_text(str(number))
    (workspace / "large").write_bytes(large)
    (workspace / "link").symlink_to("large")
    os.mkfifo(workspace / "fifo")
    with Run.open("job", workspace) as run:
        run.checkpoint(context)

    with closing(sqlite3.connect(store / "catalog.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        (body,) = db.execute("SELECT body FROM records WHERE kind = 'checkpoint' AND key = 0").fetchone()
        reader, record = Reader(store, db), msgpack.unpackb(body)
        assert json.loads(reader.blob(record["context"])) == context
        (_, batches, _), keys = msgpack.unpackb(reader.get(record["context"]))
        second = reader.blob(msgpack.unpackb(reader.get(batches))[0][1])
        assert keys == [["messages"]] and set(json.loads(b"[%b]" % second[1:])) < set(messages)
        assert reader.entry(*dict(reader.value(record["files"])["trees"])[b""]) == {
            b"many": {b"%d" % number: ("f", b"%d" % number) for number in range(100)},
            b"large": ("f", large),
            b"link": ("l", b"large"),
            b"fifo": None,
        }


@pytest.mark.parametrize(
    ("statement", "reason"),
    [("PRAGMA user_version = 3", "format 3"), ("INSERT INTO features VALUES ('thinned')", "cannot read: thinned")],
)
def test_what_a_later_version_wrote_is_refused(workspace, store, statement, reason):
    Run.open("job", workspace).close()
    with closing(sqlite3.connect(store / "catalog.sqlite")) as db, db:
        db.execute(statement)
    with pytest.raises(RewindError, match=f"{reason}.*Upgrade"):
        Run.open("job", workspace)
