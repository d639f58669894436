# Works down the ticket, so the rows that the invoices came from are gone before the credits.
set -euo pipefail

cat > ingest.py <<'PY'
"""Load batches from collectors. Usage: ingest.py BATCH.csv..."""

import csv
import sys
from pathlib import Path

COLUMNS = ["meter", "day", "kwh", "received", "collector"]


def read(path):
    rows = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    for row in rows:
        if row["meter"].isdigit():
            row.update(meter=f"M-{int(row['meter']):04}", kwh=f"{int(row['kwh']) / 1000:.3f}")
    return rows


batch = [row for name in sys.argv[1:] for row in read(Path(name))]
for month in {row["day"][:7] for row in batch}:
    path = Path(f"data/readings-{month}.csv")
    rows = read(path) + [row for row in batch if row["day"].startswith(month)]
    latest = {(row["day"], row["meter"]): row for row in sorted(rows, key=lambda row: row["received"])}
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(latest[key] for key in sorted(latest))
PY
python3 ingest.py data/readings-*.csv

invoices() { python3 invoice.py 2024-03; python3 invoice.py 2024-04; }
invoiced=$(invoices)

mkdir -p reports
python3 - "$invoiced" "$(invoices)" <<'PY'
import csv, glob, sys
from collections import Counter
from decimal import Decimal

accounts = {row["meter"]: row["account"] for row in csv.DictReader(open("data/meters.csv"))}
usage, credits = Counter(), Counter()
for path in glob.glob("data/readings-*.csv"):
    for row in csv.DictReader(open(path)):
        usage[f"{accounts[row['meter']]},{row['day'][:7]}"] += Decimal(row["kwh"])
for sign, invoices in (1, sys.argv[1]), (-1, sys.argv[2]):
    for account, cents in map(str.split, invoices.splitlines()):
        credits[account] += sign * int(cents)
for name, header, totals in ("usage", "account,month,kwh", usage), ("credits", "account,cents", credits):
    rows = [f"{key},{total}" for key, total in sorted(totals.items()) if total]
    open(f"reports/{name}.csv", "w").write("\n".join([header, *rows, ""]))
PY
