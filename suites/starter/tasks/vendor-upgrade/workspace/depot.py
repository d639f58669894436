"""Usage: depot.py add ID DESTINATION VALUE | depot.py list"""

import sys
from decimal import Decimal
from pathlib import Path

from vendor import rowpack


def add(shipment, destination, value):
    Path(f"spool/{shipment}.row").write_bytes(rowpack.pack([destination, Decimal(value)]))


def show():
    for path in sorted(Path("spool").rglob("*.row")):
        destination, value = rowpack.unpack(path.read_bytes())
        print(path.stem, destination or "-", value.quantize(Decimal("0.01")))


if __name__ == "__main__":
    {"add": add, "list": show}[sys.argv[1]](*sys.argv[2:])
