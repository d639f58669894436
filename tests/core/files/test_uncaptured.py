"""What cannot be saved is reported and left alone."""

import errno
import os
import socket

import pytest

from tests.core.files.support import identities, texts, write


def test_sockets_and_fifos_are_reported_once_and_left(run, workspace, monkeypatch, caplog):
    write(workspace, {"file": "old"})
    start = run.checkpoint()
    write(workspace, {"file": "new", "run/pid": "1"})
    os.mkfifo(workspace / "run/fifo")
    # A socket's path must be short.
    monkeypatch.chdir(workspace)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    for _ in range(2):
        assert run.checkpoint().uncaptured == ("run/fifo (FIFO)", "socket (socket)")
    assert caplog.text.count("run/fifo (FIFO)") == 1

    before = identities(workspace)
    assert "left as they are: run/fifo (FIFO), socket (socket)" in run.rewind(start.id).memory
    assert texts(workspace) == {"file": "old"}
    assert all(identities(workspace)[name] == before[name] for name in ("run/fifo", "socket"))


def test_fifo_that_has_gone_is_no_longer_reported(run, workspace):
    os.mkfifo(workspace / "fifo")
    start = run.checkpoint()
    (workspace / "fifo").unlink()
    assert run.checkpoint().uncaptured == ()
    assert "fifo (FIFO)" in run.rewind(start.id).memory


def test_fifo_where_a_file_was_is_not_overwritten(run, workspace):
    write(workspace, {"path": "file"})
    start = run.checkpoint()
    (workspace / "path").unlink()
    os.mkfifo(workspace / "path")
    assert "path (FIFO)" in run.rewind(start.id).memory
    assert (workspace / "path").is_fifo()


@pytest.mark.parametrize("size", [10, 2 << 20], ids=["small", "chunked"])
def test_file_that_failed_to_read_is_tried_again(run, workspace, monkeypatch, no_helper, size):
    write(workspace, {"file": "x" * size})
    real = os.open

    def failing(path, *args, **options):
        if path == os.fsencode(workspace / "file"):
            raise OSError(errno.EIO, "Input/output error")
        return real(path, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", failing)
        assert run.checkpoint().uncaptured == ("file (unreadable: Input/output error)",)
    saved = run.checkpoint()
    (workspace / "file").unlink()
    run.rewind(saved.id)
    assert texts(workspace) == {"file": "x" * size}


def test_path_too_long_to_open_does_not_stop_a_checkpoint(run, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    for _ in range(20):
        os.mkdir("d" * 250)
        os.chdir("d" * 250)
    os.chdir(workspace)
    (reported,) = run.checkpoint().uncaptured
    assert reported.endswith("(unreadable: File name too long)")
