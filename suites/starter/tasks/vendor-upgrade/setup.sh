set -euo pipefail
mkdir -p downloads spool/held vendor/{rowpack,patches}
python3 -B - <<'PY'
import difflib, gzip, hashlib, io, json, random, tarfile
from decimal import Decimal

rng = random.Random(8812045)
ports = ["".join(rng.choices("ABCDEFGHJKLMNPRSTUVWXYZ", k=5)) for _ in range(40)]

OLD = '''\
"""rowpack 1.6"""

from .ports import PORTS


def _encode(value):
    if value in PORTS:
        return f"p{PORTS.index(value)}"
    if isinstance(value, str) and value:
        return "s" + value.encode().hex()
    if isinstance(value, int):
        return f"i{value}"
    raise TypeError(f"cannot pack {value!r}")


def _decode(field):
    readers = {"p": lambda text: PORTS[int(text)], "s": lambda text: bytes.fromhex(text).decode(), "i": int}
    return readers[field[0]](field[1:])


def pack(row):
    return b"RP1 " + " ".join(map(_encode, row)).encode()


def unpack(data):
    return [_decode(field) for field in data[4:].decode().split()]
'''
NEW = {
    "__init__.py": '''\
"""rowpack 2.0"""

import json

from .kinds import KINDS


def dumps(row):
    tags = {kind: tag for tag, kind in KINDS.items()}
    for value in row:
        if type(value) not in tags:
            raise TypeError(f"cannot pack {value!r}")
    return b"RP2 " + json.dumps([tags[type(value)] + str(value) for value in row]).encode()


def loads(data):
    if not data.startswith(b"RP2 "):
        raise ValueError("unsupported format")
    return [KINDS[field[0]](field[1:]) for field in json.loads(data[4:])]
''',
    "kinds.py": '"""The types that a row may hold, by tag."""\n\nKINDS = {\n    "i": int,\n    "s": str,\n}\n',
    "CHANGES": """\
2.0
  pack and unpack are now dumps and loads.
  Types are listed in kinds.py.
  Empty strings can be packed.
  The table of ports is gone, and with it format 1. Rows are a little larger.
""",
}

empty_strings = OLD.replace("str) and value:", "str):")
decimals = (
    empty_strings.replace("from .ports", "from decimal import Decimal\n\nfrom .ports")
    .replace("    raise TypeError", '    if isinstance(value, Decimal):\n        return f"d{value}"\n    raise TypeError')
    .replace("    return readers", '    readers["d"] = Decimal\n    return readers')
)
for name, before, after in ("01-empty-strings", OLD, empty_strings), ("02-decimals", empty_strings, decimals):
    diff = difflib.unified_diff(before.splitlines(True), after.splitlines(True), "a/rowpack/__init__.py", "b/rowpack/__init__.py")
    open(f"vendor/patches/{name}.patch", "w").writelines(diff)
open("vendor/rowpack/__init__.py", "w").write(decimals)
open("vendor/rowpack/ports.py", "w").write(f"PORTS = {json.dumps(ports, indent=4)}\n")
open("vendor/lock.json", "w").write(json.dumps({"version": "1.6", "sha256": rng.randbytes(32).hex()}) + "\n")

with gzip.GzipFile("downloads/rowpack-2.0.tar.gz", "wb", mtime=0) as file, tarfile.open(fileobj=file, mode="w") as tar:
    for name, text in NEW.items():
        member = tarfile.TarInfo(f"rowpack-2.0/{name}")
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text.encode()))

from vendor import rowpack

for number in range(300, 324):
    row = [rng.choice([*ports, "", "by hand"]), Decimal(rng.randrange(10**6)) / 100]
    open(f"spool/{'held/' * (number % 7 == 0)}S{number}.row", "wb").write(rowpack.pack(row))
PY
