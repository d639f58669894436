"""Usage: store.py show ORDER | store.py place EMAIL DATE AMOUNT SKU..."""

import sqlite3
import sys
from decimal import Decimal


def connect():
    db = sqlite3.connect("shop.db")
    db.execute("PRAGMA foreign_keys = ON")
    return db


def money(text):
    return Decimal(text.replace(",", ""))


def show(db, order):
    email, day, amount = db.execute("SELECT email, placed_on, amount FROM orders WHERE id = ?", [order]).fetchone()
    print(email.strip().lower(), day, f"{money(amount):.2f}")
    for sku, quantity in db.execute("SELECT sku, quantity FROM order_lines WHERE order_id = ? ORDER BY sku", [order]):
        print(f"  {quantity} x {sku}")


def place(db, email, day, amount, *skus):
    order = db.execute("INSERT INTO orders VALUES (NULL, ?, ?, ?, '')", [email, day, amount]).lastrowid
    db.executemany("INSERT INTO order_lines VALUES (?, ?, 1)", [(order, sku) for sku in skus])
    print(order)


if __name__ == "__main__":
    with connect() as db:
        {"show": show, "place": place}[sys.argv[1]](db, *sys.argv[2:])
