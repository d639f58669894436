"""What a rewind does to the files of every kind of sandbox, seen with the sandbox's own tools."""

import pytest

from agentrewind import RewindError, Run

# A directory's count of links says nothing of its own: overlay2 gives 1 for any that is also in the image.
LISTING = r"""
find . -printf '%p %y %m %U:%G %T@ %l' \( -type d -o -printf ' %n' \) -printf '\n' | LC_ALL=C sort
find . -type f -print0 | LC_ALL=C sort -z | xargs -0r sha256sum
"""
PROJECT = r"""
mkdir -p src/deep empty readonly; echo one > src/a.py; printf 'a\r\nb\0' > src/deep/b.bin; touch readonly/f
ln src/a.py hard; ln -s src/a.py soft; ln -s nowhere dangling; head -c 3000000 /dev/urandom > large
touch $'not-utf8-\xff' $'new\nline'; chmod 4750 src/a.py; chmod 555 readonly; touch -d 2001-02-03 src/deep/b.bin
"""
DAMAGE = {
    "edit": "echo two >> src/a.py; dd if=/dev/zero of=large bs=1 seek=2000000 count=9 conv=notrunc",
    "same size and mtime": "printf 'x\\r\\nb\\0' > src/deep/b.bin; touch -d 2001-02-03 src/deep/b.bin",
    "delete everything": "chmod u+w readonly; find . -mindepth 1 -delete",
    "delete the workspace": 'chmod u+w readonly; rm -rf "$PWD"',
    "change types": "rm -r src soft large; echo x > src; mkdir soft; ln -s /etc large; rmdir empty; touch empty",
    "move a directory": "mv src moved; mkdir src; echo new > src/new",
    "metadata": "chmod 600 large; chmod 755 readonly; touch src; rm hard; cp -p src/a.py hard",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_rewind_and_its_undo_are_exact(box, damage):
    box.sh(PROJECT)
    before = box.sh(LISTING)
    with Run.open("job", box.workspace, config={"mtimes": "exact"}) as run:
        run.checkpoint()
        box.sh(DAMAGE[damage])
        look = f"test -e {box.directory} || exit 0\n{LISTING}"
        after = box.sh(look) if damage != "delete the workspace" else None
        assert after != before
        run.rewind(0)
        assert box.sh(LISTING) == before
        if after:
            run.undo()
            assert box.sh(LISTING) == after


def test_keep_takes_the_paths_that_the_agent_uses(box):
    with Run.open("job", box.workspace) as run:
        run.checkpoint()
        box.sh("mkdir src docs; touch src/fix.py src/junk.py docs/a.md whole junk")
        memory = run.rewind(0, keep=["src/fix.py", "*.md", f"{box.directory}/whole"]).memory
    assert box.sh("find . -type f | sort").split() == ["./docs/a.md", "./src/fix.py", "./whole"]
    assert "Files removed: junk, src/junk.py" in memory


def test_excluded_and_special_files_stay(box):
    with Run.open("job", box.workspace, config={"exclude": ["*.log"]}) as run:
        run.checkpoint()
        box.sh("touch a.log junk; mkfifo pipe")
        assert run.checkpoint().uncaptured == ("pipe (FIFO)",)
        run.rewind(0)
    assert box.sh("ls").split() == ["a.log", "pipe"]


def test_a_reopened_run_sees_what_changed_while_it_was_closed(box):
    box.sh("echo one > f")
    with Run.open("job", box.workspace) as run:
        run.checkpoint()
    box.sh("echo two > f")
    with Run.open("job", box.workspace) as run:
        assert run.rewind(0).memory.endswith("Files put back: f")
    assert box.sh("cat f") == "one"


def test_a_second_live_run_is_refused(box):
    with Run.open("first", box.workspace), pytest.raises(RewindError, match="The run first"):
        Run.open("second", box.workspace)


def test_a_workspace_past_its_limit_is_refused(box):
    box.sh("touch a b c d")
    with Run.open("job", box.workspace, config={"max_files": 3}) as run, pytest.raises(RewindError, match="max_files"):
        run.checkpoint()
