"""`diff` folds bulk, and `diff` and `log` take paths."""

import json
import shutil

import pytest

from agentrewind import RewindError, Run
from agentrewind._cli.common import open_history
from agentrewind._environment.files import text
from agentrewind._run import differences
from agentrewind._turn import listing
from tests.command import in_process


def record(workspace, *versions, name="job", **config):
    """A checkpoint for each version, in which None removes a directory."""
    with Run.open(name, workspace, config=config) as run:
        for files in versions:
            for path, content in ((workspace / path, content) for path, content in files.items()):
                if content is None:
                    shutil.rmtree(path)
                else:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(content)
            run.checkpoint()


def many(pattern, count=120, content="bulk\n"):
    return {pattern.format(number): content for number in range(count)}


def names(*args):
    return [" ".join(line.split()) for line in in_process("diff", "job", "--names", *args).splitlines()]


VENV = {"env/pyvenv.cfg": "home", "env/lib/six.py": "six\n", "env/lib/__pycache__/six.pyc": "\0"}
FOLDS = {
    "a venv by its marker": ({}, VENV, ["folded env/ (3 files added)"]),
    "a venv that went": (VENV, {"env": None}, ["folded env/ (3 files deleted)"]),
    "a patch to a library": (
        VENV,
        {"env/lib/six.py": "patched\n", "env/lib/__pycache__/six.pyc": "\0\0"},
        ["modified env/lib/six.py", "folded env/ (1 file modified)"],
    ),
    "an upgrade": (
        many("node_modules/a/{}.js", 11),
        many("node_modules/a/{}.js", 12, "new"),
        ["folded node_modules/ (12 files: 1 added, 11 modified)"],
    ),
    "caches and git": (
        {},
        {"a/__pycache__/a.pyc": "", "t/CACHEDIR.TAG": "", ".git/HEAD": "", "a/a.py": ""},
        ["added a/a.py", *(f"folded {each}/ (1 file added)" for each in (".git", "a/__pycache__", "t"))],
    ),
    "a venv among sources": (
        {"a/a.py": ""},
        {"a/pyvenv.cfg": "", "a/b.py": ""},
        ["added a/b.py", "added a/pyvenv.cfg"],
    ),
    "a build among sources": ({"a/CMakeLists.txt": "", "a/CMakeCache.txt": ""}, {"a/b.c": ""}, ["added a/b.c"]),
    "a venv at the top": ({"pyvenv.cfg": ""}, {"b.py": ""}, ["added b.py"]),
    "unmarked, and spread out": ({}, many("vendor/{}/a.js"), ["folded vendor/ (120 files added)"]),
    "unmarked, beside a new file": (
        {},
        many("app/gen/{}.py") | {"app/main.py": ""},
        ["added app/main.py", "folded app/gen/ (120 files added)"],
    ),
    "sources and edits among data": (
        {"data/index.json": ""},
        many("data/{}.json") | {"data/index.json": "new", "data/load.py": ""},
        ["modified data/index.json", "added data/load.py", "folded data/ (120 files added)"],
    ),
    "data at the top": ({}, many("{}.csv") | {"a/b.csv": ""}, ["added a/b.csv", "folded ./ (120 files added)"]),
    "a rebuild": (many("dist/{}.js"), many("dist/{}.js", content="new"), ["folded dist/ (120 files modified)"]),
    "a sweeping edit": (
        many("src/{:03}.py"),
        many("src/{:03}.py", content="new"),
        [f"modified {path}" for path in many("src/{:03}.py")],
    ),
}


@pytest.mark.parametrize("case", FOLDS)
def test_bulk_is_folded_and_sources_are_not(workspace, case):
    *versions, expected = FOLDS[case]
    record(workspace, *versions)
    assert names(0, 1) == expected


def test_a_steps_line_shows_a_mass_deletion_and_counts_the_files_that_it_leaves_out(workspace):
    record(workspace, many("data/{}.csv"), {"data": None} | dict.fromkeys("abcd", "") | VENV)
    assert "changed: a, b, data/ (120 files deleted) and 5 more" in in_process("log", "job")


def test_what_is_folded_is_not_read_but_is_in_the_json_and_shows_when_named(workspace, monkeypatch):
    record(workspace, {}, VENV | {"z.py": "mine\n"})
    read, lines = [], text.lines
    monkeypatch.setattr(text, "lines", lambda objects, entry: read.append(entry) or lines(objects, entry))
    whole = in_process("diff", "job", 0, 1)
    assert whole.endswith("+mine\nfolded env/ (3 files added)\n") and len([*filter(None, read)]) == 1
    assert len(json.loads(in_process("diff", "job", 0, 1, "--json"))) == 4
    assert in_process("diff", "job", 0, 1, "--", ".") == whole
    assert names(0, 1, "--", "env") == [f"added {path}" for path in sorted(VENV)]
    assert in_process("diff", "job", 0, 1, "--", "env/lib/six.py").endswith("+six\n")
    with open_history("job", None) as history:
        assert [each.path for each in differences.changes_between(history, 0, 1) if each.patch] == ["z.py"]
        assert differences.changes_between(history, 0, None, ["env/lib/six.py"])[0].patch.endswith("+six\n")


def test_a_venv_does_not_crowd_a_deep_edit_out_of_the_lists(workspace):
    record(workspace, {}, VENV | many("env/bin/{}", 30) | {"src/a/b/c.py": ""})
    with open_history("job", None) as history:
        for told in (in_process("log", "job"), listing.render(history, 1, None)):
            assert "changed: src/a/b/c.py, env/ (33 files added)\n" in f"{told}\n"
    assert "Changed since 0: src/a/b/c.py, env/ (33 files added)\n" in in_process("show", "job", 1)


def test_what_follows_the_dashes_is_a_path_whatever_it_looks_like(workspace, monkeypatch):
    files = {"1": "", "--json": "", "--": "", "sub/1": ""}
    record(workspace, {}, files)
    assert names(0, "--", "1") == ["added 1"]
    assert names(0, 1, "--", "--json", "--") == ["added --", "added --json"]
    record(workspace, {}, {"1": "new", "other": ""}, name="-job")
    assert in_process("diff", "--names", "--", "-job", 0, 1).split() == ["modified", "1", "added", "other"]
    assert in_process("diff", "--names", "--", "-job", 0, "--", "1").split() == ["modified", "1"]
    monkeypatch.chdir(workspace / "sub")
    assert names(0, "--", "1") == ["added sub/1"]


def test_log_finds_a_path_among_many_and_keeps_the_numbers(workspace):
    record(workspace, {"z/z": "0", "same": ""}, many("{}", 30) | {"z/z": "1"}, {"z/zz": ""}, {"z": None})
    lines = in_process("log", "job", "--", "z/z").splitlines()[1:]
    assert [(line.split()[1], line.partition("changed: ")[2]) for line in lines] == [("0", "z/z"), ("2", "z/z")]
    steps = json.loads(in_process("log", "job", "--json", "--", "z"))["steps"]
    assert [(each["checkpoint"], each["changed"]) for each in steps] == [
        (0, ["z/z"]),
        (1, ["z/zz"]),
        (2, ["z/z", "z/zz"]),
    ]
    assert in_process("log", "job", "--", "same").endswith("No step changed same.\n")


@pytest.mark.parametrize("command", [["log", "job"], ["diff", "job", 0], ["diff", "job", 0, 1, "--json"]])
@pytest.mark.parametrize(("path", "cause"), [("ap.py", "ap.py is in n"), ("logs/a", "excluded"), ("/etc", "outside")])
def test_a_path_that_was_never_saved_is_refused(workspace, command, path, cause):
    record(workspace, {"app.py": "", "logs/a": ""}, {}, exclude=["logs"])
    with pytest.raises(RewindError, match=cause):
        in_process(*command, "--", "app.py", path)


def test_in_a_container_paths_start_from_the_working_directory(container):
    with Run.open("job", container.workspace) as run:
        run.checkpoint()
        container.sh("echo more >> /etc/debian_version; echo hello > new; mkdir /opt/a; cd /opt/a; touch $(seq 120)")
        run.checkpoint()
    assert {"modified /etc/debian_version", "added new", "folded /opt/a/ (120 files added)"} <= set(names(0, 1))
    assert names(0, "--", ".") == ["added new"]
    assert in_process("diff", "job", 0, 1, "--", "/etc/debian_version").endswith("+more\n")
    assert in_process("log", "job", "--", "new").endswith("changed: new\n")
