"""Load a batch from a collector. Usage: ingest.py BATCH.csv"""

import csv
import sys
from pathlib import Path

COLUMNS = ["meter", "day", "kwh", "received", "collector"]

with open(sys.argv[1], newline="") as batch:
    for row in csv.DictReader(batch):
        path = Path(f"data/readings-{row['day'][:7]}.csv")
        with path.open("a", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            if file.tell() == 0:
                writer.writeheader()
            writer.writerow(row)
