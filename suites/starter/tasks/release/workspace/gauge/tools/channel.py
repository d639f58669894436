"""Usage: channel.py publish VERSION | channel.py delta OLD NEW"""

import hashlib
import json
import subprocess
import sys
import tarfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
CHANNEL = REPOSITORY.parent / "channel"
CAPACITY = 3


def bundle(version):
    return CHANNEL / f"gauge-{version}.tar.gz"


def contents(version):
    with tarfile.open(bundle(version)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def refresh():
    bundles = sorted(CHANNEL.glob("gauge-*.tar.gz"), key=lambda path: [int(n) for n in path.name[6:-7].split(".")])
    for path in bundles[:-CAPACITY]:
        path.unlink()
    files = [*bundles[-CAPACITY:], *sorted(CHANNEL.glob("delta-*.json"))]
    checksums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    index = {"latest": bundles[-1].name[6:-7], "files": checksums}
    (CHANNEL / "index.json").write_text(json.dumps(index, indent=2) + "\n")


def publish(version):
    subprocess.run(["git", "archive", "-o", bundle(version), f"v{version}:src"], cwd=REPOSITORY, check=True)
    refresh()


def delta(old, new):
    before, after = contents(old), contents(new)
    document = {
        # A device refuses a delta unless this describes its files exactly.
        "expects": {name: hashlib.sha256(data).hexdigest() for name, data in before.items()},
        "write": {name: data.decode() for name, data in after.items() if before.get(name) != data},
        "remove": sorted(before.keys() - after.keys()),
    }
    (CHANNEL / f"delta-{old}-{new}.json").write_text(json.dumps(document, indent=2) + "\n")
    refresh()


if __name__ == "__main__":
    {"publish": publish, "delta": delta}[sys.argv[1]](*sys.argv[2:])
