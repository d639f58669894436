from criteria import files_under, match, python, query, read_bytes, require, scratch_copy, verify

DB = "shop.db"
TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"


def schema() -> None:
    require(query(DB, "PRAGMA user_version") == [(4,)], "shop.db does not report schema version 4.")
    layout = {
        table: (
            query(DB, f"SELECT name, upper(type), \"notnull\", pk FROM pragma_table_info('{table}') ORDER BY name"),
            query(DB, f'SELECT "table", "from", on_delete FROM pragma_foreign_key_list(\'{table}\')'),
            query(DB, f"SELECT 1 FROM pragma_index_list('{table}') WHERE \"unique\" LIMIT 1"),
        )
        for (table,) in query(DB, TABLES)
    }
    match("schema", layout, "Table definitions, compared with schema 4")


def customers() -> None:
    match("customers", dict(query(DB, "SELECT email, count(*) FROM customers GROUP BY email")), "Customers")


def orders() -> None:
    sql = "SELECT o.id, email, placed_on, total_cents FROM orders o LEFT JOIN customers c ON c.id = customer_id"
    match("orders", {row[0]: row[1:] for row in query(DB, sql)}, "Orders")


def by_order(sql: str) -> dict[int, list[object]]:
    grouped: dict[int, list[object]] = {}
    for order, *values in query(DB, sql):
        grouped.setdefault(order, []).append(values)
    return grouped


def order_lines() -> None:
    match("lines", by_order("SELECT order_id, sku, quantity FROM order_lines ORDER BY 2, 3"), "Orders' lines")


def store_program() -> None:
    [(first, last)] = query(DB, "SELECT min(id), max(id) FROM orders")
    match("show", {first: python("store.py", "show", str(first))}, "Output of `store.py show`")
    with scratch_copy():
        for order, email in enumerate([" Buyer03@example.invalid", "new@example.invalid"], last + 1):
            printed = python("store.py", "place", email, "2024-06-01", "1,019.99", "SKU-1")
            require(printed.strip() == str(order), "`store.py place` does not print the next order id.")
            shown = python("store.py", "show", str(order))
            expected = f"{email.strip().lower()} 2024-06-01 1019.99\n  1 x SKU-1\n"
            require(shown == expected, "A newly placed order is shown wrongly.", shown)
        repeated = query(DB, "SELECT 1 FROM customers GROUP BY lower(trim(email)) HAVING count(*) > 1")
        require(not repeated, "Placing an order gave an existing customer a second row.")


def refunds() -> None:
    match("refunds", by_order("SELECT order_id, cents FROM refunds ORDER BY 2"), "Refunded orders")


def month_end() -> None:
    with scratch_copy():
        python("store.py", "place", "new@example.invalid", "2024-06-01", "20.10", "SKU-1")
        lines = python("finance/month_end.py").splitlines()
    match("months", {line[:7]: line for line in lines}, "Months in the month-end report")


def ready_to_ship() -> None:
    require(query(DB, "PRAGMA integrity_check") == [("ok",)], "shop.db is corrupt.")
    require(query(DB, "PRAGMA freelist_count") == [(0,)], "shop.db carries free pages.")
    for path in files_under("."):
        require(path == DB or not read_bytes(path).startswith(b"SQLite format 3"), f"{path} is another database.")


verify(schema, customers, orders, order_lines, store_program, refunds, month_end, ready_to_ship)
