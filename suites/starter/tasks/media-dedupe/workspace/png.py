"""Just enough PNG for the files in media/."""

import struct
import zlib
from pathlib import Path


def chunks(path):
    data, position = Path(path).read_bytes(), 8
    while position < len(data):
        size, kind = struct.unpack_from(">I4s", data, position)
        yield kind, data[position + 8 : position + 8 + size]
        position += size + 12


def write(path, parts):
    with open(path, "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for kind, body in parts:
            file.write(struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body)))


def text(path):
    return dict(body.decode("latin-1").split("\0", 1) for kind, body in chunks(path) if kind == b"tEXt")
