"""`cat`."""

import codecs
import sys
from tempfile import SpooledTemporaryFile
from typing import Annotated

import typer

from agentrewind._cli.common import RunName, StoreOption, from_here, open_history
from agentrewind._environment.files.tree import is_directory
from agentrewind._run import past_files
from agentrewind._text import printable

_BUFFER = 1 << 20


def cat(
    name: RunName,
    number: Annotated[int, typer.Argument(metavar="CHECKPOINT")],
    path: Annotated[str, typer.Argument(metavar="PATH")],
    store: StoreOption = None,
) -> None:
    """Print a file, or list a directory, as it was at a checkpoint."""
    # Printed afterwards, so that a pager that waits does not hold the store.
    with SpooledTemporaryFile(16 * _BUFFER) as spool:
        with open_history(name, store) as history, history.store.using():
            files, located = past_files.files_at(history, number), history.locate(from_here(history, path))
            if is_directory(files.require(located)):
                chunks = iter([f"{line}\n".encode() for line in past_files.listing(files, located)])
            else:
                chunks = past_files.content(history, files, located)
            for chunk in chunks:
                spool.write(chunk)
        spool.seek(0)
        chunks = iter(lambda: spool.read(_BUFFER), b"")
        if sys.stdout.isatty():
            texts = codecs.iterdecode(chunks, "utf-8", "backslashreplace")
            sys.stdout.writelines(printable(text.replace("\r\n", "\n")) for text in texts)
        else:
            sys.stdout.buffer.writelines(chunks)
        sys.stdout.flush()
