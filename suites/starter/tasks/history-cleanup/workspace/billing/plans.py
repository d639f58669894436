"""Print the number of accounts on each plan."""

import csv
from collections import Counter

with open("data/accounts.csv") as export:
    counts = Counter(row["plan"] for row in csv.DictReader(export))
for plan in sorted(counts):
    print(plan, counts[plan])
