"""`read_checkpoint` without `copy_to`, and `cat`."""

import re
import subprocess

import pytest

from agentrewind import RewindError, Run
from tests.command import COMMAND, agentrewind
from tests.core.files.support import write
from tests.core.past.support import modelled, steps

CUT = re.compile(r"\n\[Cut at .* Ask again with offset=(\d+) for more\.\]$")


def pages(model, path):
    offset = None
    while True:
        text = model.gets("read_checkpoint", checkpoint=0, path=path, offset=offset)
        assert len(text.encode()) < 8_200
        yield CUT.sub("", text)
        if not (cut := CUT.search(text)):
            return
        offset = cut[1]


def test_a_lost_file_and_its_directory_are_shown_as_they_were(box):
    box.sh("mkdir -p data/more; echo precious > data/orders; ln -s orders data/link; touch data/empty")
    with modelled(box.workspace) as model:
        model.sh("rm -r data")
        for path in ("data/orders", "./data//orders", f"{box.directory}/data/orders", "x/../data/orders"):
            assert model.gets("read_checkpoint", checkpoint=0, path=path) == "precious\n"
        names = model.gets("read_checkpoint", checkpoint="0", path="data/")
        assert names.splitlines() == ["empty (0 B)", "link -> orders", "more/", "orders (9 B)"]
        assert model.gets("read_checkpoint", checkpoint=0, path="data/empty") == "(an empty file)"
        assert model.gets("read_checkpoint", checkpoint=0, path="data/more") == "(an empty directory)"
        assert model.gets("read_checkpoint", checkpoint=0, path=".") == "data/"
        assert "There is no data/orders at checkpoint 1" in model.is_refused(
            "read_checkpoint", checkpoint=1, path="data/orders"
        )
    assert box.sh("ls") == ""


@pytest.mark.parametrize(
    "content",
    ["".join(f"line {n}\n" for n in range(3_000)), "é€😀" * 3_000, "x" * 8_000, "x" * 8_001],
    ids=["lines", "one line", "a page", "a page and a byte"],
)
def test_the_pages_of_a_file_add_up_to_it(workspace, content):
    write(workspace, {"file": content})
    with modelled(workspace) as model:
        assert "".join(pages(model, "file")) == content
        assert "has only" in model.is_refused("read_checkpoint", checkpoint=0, path="file", offset=10**9)


def test_a_page_deep_in_a_file_of_many_chunks_is_the_right_one(workspace):
    write(workspace, {"file": "".join(f"{n:09}\n" for n in range(900_000))})
    with modelled(workspace) as model:
        assert model.gets("read_checkpoint", checkpoint=0, path="file", offset=8_765_430).startswith("000876543\n")


def test_the_pages_of_a_directory_add_up_to_it(workspace):
    write(workspace, {f"many/file-{n:04}": "" for n in range(1_000)})
    with modelled(workspace) as model:
        assert "\n".join(pages(model, "many")).splitlines() == [f"file-{n:04} (0 B)" for n in range(1_000)]


def test_a_binary_file_is_described_and_odd_names_stay_on_their_line(workspace):
    write(workspace, {"image": b"\x89PNG\0\1", "latin": b"caf\xe9", "two\nlines\x1b[2J": ""})
    with modelled(workspace) as model:
        assert "binary file of 6 B" in model.gets("read_checkpoint", checkpoint=0, path="image")
        assert model.gets("read_checkpoint", checkpoint=0, path="latin") == "caf\ufffd"
        names = model.gets("read_checkpoint", checkpoint=0, path=".")
        assert len(names.splitlines()) == 3 and "\x1b" not in names


@pytest.mark.parametrize("more", [{}, {"copy_to": "copy"}], ids=["shown", "copied"])
def test_what_is_outside_excluded_protected_or_behind_a_link_is_refused(workspace, tmp_path, more):
    write(tmp_path, {"outside/key": "SECRET"})
    write(workspace, {".env": "SECRET", "cache/deep/key": "SECRET", "state/key": "SECRET", "real/file": "x"})
    (workspace / "out").symlink_to(tmp_path / "outside")
    (workspace / "in").symlink_to("real")
    reasons = {
        "outside the workspace": ["../outside/key", f"{tmp_path}/outside/key", "/", "real/../../outside"],
        "excluded or protected": [".env", "cache", "cache/deep/key", "cache/absent", "state/key"],
        "not followed": ["out/key", "in/file"],
        "starts with ~": ["~/key"],
        "is not a path": ["a\0b", 7, "x" * 5_000],
    }
    with modelled(workspace, exclude=[".env", "cache/"], protected=[workspace / "state"]) as model:
        for reason, paths in reasons.items():
            for path in paths:
                assert reason in model.is_refused("read_checkpoint", checkpoint=0, path=path, **more)
        assert model.gets("read_checkpoint", checkpoint=0, path=".").splitlines() == [
            "in -> real",
            f"out -> {tmp_path}/outside",
            "real/",
        ]
    assert not (workspace / "copy").exists()


def test_a_path_that_was_excluded_only_later_is_refused_too(workspace):
    write(workspace, {"conf/.env": "SECRET", "conf/plain": "x"})
    with modelled(workspace) as model:
        model.sh("true")
        model.turn.before_model()
        harness, harness.token = model.harness, model.turn.token
    with harness.open("run", workspace, config={"tools": "all", "exclude": [".env"]}) as model.turn:
        assert "excluded" in model.is_refused("read_checkpoint", checkpoint=0, path="conf/.env")
        model.gets("read_checkpoint", checkpoint=0, path="conf", copy_to="copy")
    assert [path.name for path in (workspace / "copy").iterdir()] == ["plain"]


def test_an_abandoned_attempt_can_be_read_and_a_wrong_call_says_what_is_wrong(workspace):
    with modelled(workspace) as model:
        model.sh("echo draft > file")
        model.gets("rewind", checkpoint=0, lesson="No.")
        assert model.gets("read_checkpoint", checkpoint=1, path="file") == "draft\n"
        assert "no checkpoint 99" in model.is_refused("read_checkpoint", checkpoint=99, path="file")
        assert "`checkpoint` must be" in model.is_refused("read_checkpoint", path="file")
        assert "is not a path" in model.is_refused("read_checkpoint", checkpoint=1)
        assert "`offset` must be" in model.is_refused("read_checkpoint", checkpoint=1, path="file", offset=-1)
        assert "no argument `file`" in model.is_refused("read_checkpoint", checkpoint=1, file="file")


def test_a_file_that_only_the_image_has_is_read_after_it_was_deleted(container):
    original = container.sh("cat /etc/debian_version")
    with modelled(container.workspace) as model:
        model.sh("rm /etc/debian_version")
        assert model.gets("read_checkpoint", checkpoint=0, path="/etc/debian_version").strip() == original
        model.gets("read_checkpoint", checkpoint=0, path="/etc/debian_version", copy_to="version")
    assert container.sh("cat version") == original
    assert agentrewind("cat", "run", 0, "/etc/debian_version").stdout.strip() == original


def test_an_agent_that_is_not_root_in_its_container_gains_no_rights(start_container):
    box = start_container("--user=1000:1000")
    script = "mkdir -p /work/private; echo SECRET | tee /work/{key,private/key,tool}; chmod 600 /work/key"
    script += "; chmod 700 /work/private; chmod 4755 /work/tool; chown 1000 /work"
    subprocess.run(["docker", "exec", "-u0", box.name, "bash", "-ec", script], check=True, capture_output=True)
    with modelled(box.workspace) as model:
        for path in ("key", "private", "private/key", "/etc/shadow"):
            assert "may not read" in model.is_refused("read_checkpoint", checkpoint=0, path=path)
            assert "may not read" in model.is_refused("read_checkpoint", checkpoint=0, path=path, copy_to="copy")
        assert "may not write" in model.is_refused("read_checkpoint", checkpoint=0, path="tool", copy_to="/etc/tool")
        model.gets("read_checkpoint", checkpoint=0, path="tool", copy_to="new/mine")
    assert box.sh("stat -c '%u %a' new/mine; stat -c %u new") == "1000 755\n1000"


def test_cat_gives_the_very_bytes(box):
    with Run.open("run", box.workspace) as run:
        steps(run, box, r"mkdir sub; printf 'a\r\n\0\377\033[2J' > sub/file", "rm -r sub")
        assert run.cat(1, "sub/file") == b"a\r\n\0\xff\x1b[2J"
        with pytest.raises(RewindError, match="sub is a directory at checkpoint 1"):
            run.cat(1, "sub")
        # The run is live, and that is no obstacle.
        printed = subprocess.run([COMMAND, "cat", "run", "1", "sub/file"], capture_output=True, check=True)
    assert printed.stdout == b"a\r\n\0\xff\x1b[2J"
    assert agentrewind("cat", "run", 1, "sub").stdout == "file (9 B)\n"


def test_cat_takes_a_path_from_where_it_is_typed(workspace, tmp_path):
    write(workspace, {"file": "top", "sub/file": "below"})
    with Run.open("run", workspace) as run:
        run.checkpoint()
    for directory, path, text in (
        (tmp_path, "file", "top"),
        (workspace / "sub", "file", "below"),
        (workspace / "sub", "../file", "top"),
    ):
        assert agentrewind("cat", "run", 0, path, cwd=directory).stdout == text
    failed = agentrewind("cat", "run", 5, "file", check=False)
    assert failed.returncode == 1 and "no checkpoint 5" in failed.stderr
