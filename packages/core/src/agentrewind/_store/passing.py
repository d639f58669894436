"""Objects for a directory that is compared with checkpoints, and never saved."""

from blake3 import blake3

from agentrewind._store.objects import DATA, NODE, Objects, Ref


class PassingObjects(Objects):
    """Reads from the store. Of what is put, it keeps the nodes in memory, and only hashes the contents of files."""

    def __init__(self, stored: Objects) -> None:
        super().__init__(stored._packs, stored._db)
        self._stored = stored
        self._nodes: dict[Ref, bytes] = {}

    def put_many(self, contents: list[bytes], kind: bytes = DATA) -> list[Ref]:
        refs = [kind + blake3(data).digest() for data in contents]
        if kind == NODE:
            self._nodes.update(zip(refs, contents, strict=True))
        return refs

    def get(self, ref: Ref) -> bytes:
        return self._nodes.get(ref) or self._stored.get(ref)
