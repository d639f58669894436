set -euo pipefail
python3 - <<'PY'
import random, sqlite3

rng = random.Random(480211)
db = sqlite3.connect("shop.db")
db.executescript("""
PRAGMA synchronous = OFF;
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, email TEXT NOT NULL, placed_on TEXT NOT NULL, amount TEXT NOT NULL, memo TEXT NOT NULL);
CREATE TABLE order_lines (
    order_id INTEGER NOT NULL REFERENCES orders (id) ON DELETE CASCADE, sku TEXT NOT NULL, quantity INTEGER NOT NULL);
PRAGMA user_version = 3;
""")
for position, order in enumerate(sorted(rng.sample(range(1000, 1200), 90))):
    email = f"buyer{rng.randrange(24):02}@example.invalid"
    email = rng.choice([email, email, email.title(), f" {email} "])
    memo = rng.choice(["", "", "leave at the back door", "gift wrap", "asked about a refund, declined"])
    if position > 25 and rng.random() < 0.25:
        notes = [f"{rng.choice(['refunded', 'Refund', 'RFD'])} {rng.randrange(100, 1900) / 100:.2f}"
                 for _ in range(rng.choice([1, 1, 2]))]
        memo = "arrived damaged; " + "; ".join(notes)
    day = f"2024-{1 + position // 18:02}-{1 + position % 18:02}"
    db.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ?)",
               [order, email, day, f"{rng.randrange(4000, 130000) / 100:,.2f}", memo])
    for sku in rng.sample(range(100, 140), rng.randint(1, 3)):
        db.execute("INSERT INTO order_lines VALUES (?, ?, ?)", [order, f"SKU-{sku}", rng.randint(1, 5)])
db.commit()
PY
