"""Print each account's charge in cents. Usage: invoice.py YYYY-MM"""

import csv
import sys
from collections import Counter
from decimal import ROUND_HALF_UP, Decimal

with open("data/meters.csv") as file:
    meters = {int(row["meter"][2:]): row for row in csv.DictReader(file)}

charges = Counter()
with open(f"data/readings-{sys.argv[1]}.csv") as file:
    for row in csv.DictReader(file):
        meter = meters[int(row["meter"].removeprefix("M-"))]
        # The tariff caps a reading at what the connection can carry in a day.
        kwh = min(Decimal(row["kwh"]), Decimal(meter["daily_cap"]))
        charges[meter["account"]] += kwh * Decimal(meter["cents_per_kwh"])
for account in sorted(charges):
    print(account, charges[account].quantize(1, ROUND_HALF_UP))
