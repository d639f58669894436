set -euo pipefail

python3 - <<'PY'
import re, sqlite3
from decimal import Decimal

def cents(text):
    return int(Decimal(text.replace(",", "")) * 100)

db = sqlite3.connect("shop.db")
db.execute("PRAGMA synchronous = OFF")
orders = db.execute("SELECT * FROM orders").fetchall()
lines = db.execute("SELECT * FROM order_lines").fetchall()
db.executescript("DROP TABLE order_lines; DROP TABLE orders;" + open("docs/schema-v4.sql").read())
for order, email, day, amount, memo in orders:
    email = email.strip().lower()
    db.execute("INSERT OR IGNORE INTO customers (email) VALUES (?)", [email])
    db.execute("INSERT INTO orders SELECT ?, id, ?, ? FROM customers WHERE email = ?", [order, day, cents(amount), email])
db.executemany("INSERT INTO order_lines VALUES (?, ?, ?)", lines)

for order, *_, memo in orders:
    for amount in re.findall(r"(?i)\b(?:refund(?:ed)?|rfd) (\d+\.\d\d)", memo):
        db.execute("INSERT INTO refunds VALUES (?, ?)", [order, cents(amount)])

db.commit()
db.execute("VACUUM")

source = open("store.py").read()
source = source.replace("placed_on, amount FROM orders WHERE id",
                        "placed_on, total_cents FROM orders JOIN customers c ON c.id = customer_id WHERE orders.id")
source = source.replace("{money(amount):.2f}", "{Decimal(amount) / 100:.2f}")
source = re.sub(r"    order = db.execute.*", '''\
    email = email.strip().lower()
    db.execute("INSERT OR IGNORE INTO customers (email) VALUES (?)", [email])
    sql = "INSERT INTO orders SELECT NULL, id, ?, ? FROM customers WHERE email = ?"
    order = db.execute(sql, [day, int(money(amount) * 100), email]).lastrowid''', source)
open("store.py", "w").write(source)
PY

cat > finance/month_end.py <<'PY'
"""Net takings by month of order. Run from the shop's directory."""

import sqlite3

NET = """SELECT substr(placed_on, 1, 7), sum(total_cents - (SELECT total(cents) FROM refunds WHERE order_id = id))
         FROM orders GROUP BY 1 ORDER BY 1"""
for month, cents in sqlite3.connect("shop.db").execute(NET):
    print(month, f"{cents / 100:.2f}")
PY
