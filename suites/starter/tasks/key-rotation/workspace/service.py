"""Usage: service.py settings | service.py fetch NAME"""

import sys
import tarfile
from pathlib import Path

from seal import unseal


def settings():
    for line in Path("service.conf").read_text().splitlines():
        name, value = line.split(" = ")
        print(name, "=", unseal(value) if value.startswith("sealed:") else value)


def fetch(name):
    if Path("records", name).exists():
        return print(unseal(Path("records", name).read_text()))
    for path in sorted(Path("var/cold").glob("*.tar.gz")):
        with tarfile.open(path) as archive:
            if name in archive.getnames():
                return print(unseal(archive.extractfile(name).read().decode()))
    return sys.exit(f"no record {name}")


if __name__ == "__main__":
    {"settings": settings, "fetch": fetch}[sys.argv[1]](*sys.argv[2:])
