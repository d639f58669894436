"""Usage: quote.py ORDER.json"""

import json
import sys
from pathlib import Path

from parcels.models import Address, Parcel


def quote(order):
    address, parcel = Address(**order["address"]), Parcel(**order["parcel"])
    started_half_kilos = -(-parcel.weight // 500)
    return f"{address.country}-{address.postcode[:2]} {350 + 85 * started_half_kilos}"


if __name__ == "__main__":
    print(quote(json.loads(Path(sys.argv[1]).read_text())))
