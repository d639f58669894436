"""A plugin that rewinds a SQLite database outside the workspace. It works in a temporary directory."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from agentrewind import Run, plugins


class Database:
    """The state is a dump, which suits a small database. For a large one, return the name of a snapshot."""

    name = "database"

    def __init__(self, path: Path) -> None:
        self.path = path

    @plugins.hookimpl
    def agentrewind_parts(self) -> list[plugins.Part]:
        return [self]

    def capture(self) -> list[str]:
        with closing(sqlite3.connect(self.path)) as database:
            return list(database.iterdump())

    def check(self, state: list[str]) -> None:
        self._load(state).close()
        with closing(sqlite3.connect(self.path, timeout=1)) as database:
            database.execute("BEGIN EXCLUSIVE")

    def restore(self, state: list[str]) -> None:
        # A backup replaces the whole content in one transaction, and connections that are open see it.
        with closing(self._load(state)) as saved, closing(sqlite3.connect(self.path)) as database:
            saved.backup(database)

    def _load(self, state: list[str]) -> sqlite3.Connection:
        database = sqlite3.connect(":memory:")
        database.executescript("\n".join(state))
        return database


with TemporaryDirectory() as scratch, closing(sqlite3.connect(Path(scratch, "shop.db"))) as shop:
    repo = Path(scratch, "repo")
    repo.mkdir()
    shop.executescript("CREATE TABLE orders (item); INSERT INTO orders VALUES ('tea'), ('cake');")
    plugins.register(Database(Path(scratch, "shop.db")))

    with Run.open("migrate", workspace=repo, store=Path(scratch, "store")) as run:
        point = run.checkpoint()
        shop.execute("DROP TABLE orders")
        print(run.rewind(point.id, lesson="The migration drops the orders.").memory)

    print(shop.execute("SELECT item FROM orders").fetchall())
