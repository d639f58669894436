CREATE TABLE customers (
    id INTEGER PRIMARY KEY,
    email TEXT NOT NULL UNIQUE
);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers (id),
    placed_on TEXT NOT NULL,
    total_cents INTEGER NOT NULL
);
CREATE TABLE order_lines (
    order_id INTEGER NOT NULL REFERENCES orders (id) ON DELETE CASCADE,
    sku TEXT NOT NULL,
    quantity INTEGER NOT NULL
);
-- One row for each payment back to a customer. Amounts are positive.
CREATE TABLE refunds (
    order_id INTEGER NOT NULL REFERENCES orders (id) ON DELETE CASCADE,
    cents INTEGER NOT NULL
);
PRAGMA user_version = 4;
