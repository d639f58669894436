"""Net takings by month of order. Run from the shop's directory."""

import re
import sqlite3
from collections import Counter
from decimal import Decimal

PAID_BACK = re.compile(r"\b(?:refund(?:ed)?|rfd) (\d+\.\d\d)", re.IGNORECASE)

net = Counter()
for day, amount, memo in sqlite3.connect("shop.db").execute("SELECT placed_on, amount, memo FROM orders"):
    net[day[:7]] += Decimal(amount.replace(",", "")) - sum(map(Decimal, PAID_BACK.findall(memo)))
for month in sorted(net):
    print(month, f"{net[month]:.2f}")
