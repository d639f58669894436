"""What counts as one of our commands, and how its words are read."""

from pathlib import Path

import pytest

from agentrewind.adapter import tool_schemas
from agentrewind_sweagent import _typed
from agentrewind_sweagent._typed import UNREADABLE

ALL = _typed.commands_for(tool_schemas({"tools": "all", "checks": ["true"]}))


def call(id, command, ours=ALL):
    return _typed.call(id, command, ours)


@pytest.mark.parametrize(
    "command",
    [
        "echo rewind 3 'x'",
        "grep -rn rewind .",
        "./rewind 3",
        "rewind.sh 3",
        "rewind=1 make",
        "rewinder 3",
        "rewind() { echo mine; }",
        "list_checkpoints_v2",
        "cat <<EOF > notes\nrewind 3 'x'\nEOF",
        "# rewind 3 'x'\nls",
        "printf 'a\nrewind 3 x; rewind 4'",
        "cat > notes <<'EOF'\nIt's time; rewind 3 now\nEOF\nls",
        "grep -n give_up *.py",
        "ls; find_break () { echo mine; }",
        "",
        ["rewind", "3"],
    ],
)
def test_any_other_command_is_left_to_the_shell(command):
    assert call("id", command) == ("id", "bash", {"command": command})


@pytest.mark.parametrize(
    ("command", "lesson", "keep"),
    [
        ("rewind 3 'Use sed.'", "Use sed.", None),
        ('  rewind 3 "Not `rm x` or $(rm y) or $HOME"\n', "Not `rm x` or $(rm y) or $HOME", None),
        ("rewind 3 'It'\\''s wrong.'", "It's wrong.", None),
        ("rewind 3 'Don't do it.'", "Don't do it.", None),
        ("rewind 3 'Don't use foo's API.' --keep a", "Don't use foo's API.", ["a"]),
        ("rewind 3 'One.\nTwo; three && four.'", "One.\nTwo; three && four.", None),
        ("rewind 3 '--keep it simple'", "--keep it simple", None),
        ("rewind 3 x --keep a --keep 'b c' --keep=*.md", "x", ["a", "b c", "*.md"]),
        ("rewind 3 'Don't.' --keep 'a'", "Don't.", ["a"]),
        ("rewind --keep a 3 x", "x", ["a"]),
        ("rewind 3 \\\n  x \\\n--keep a", "x", ["a"]),
        ("""rewind 3 x --keep '["a", "b"]'""", "x", ["a", "b"]),
        ("cd /testbed\nrewind 3 x", "x", None),
        ("# Going back.\ncd /testbed && rewind 3 x", "x", None),
    ],
)
def test_a_rewind_as_models_type_it(command, lesson, keep):
    assert call("id", command).arguments == {"checkpoint": "3", "lesson": lesson} | ({"keep": keep} if keep else {})


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("read_checkpoint 3 'a b'", {"checkpoint": "3", "path": "a b"}),
        ("read_checkpoint 3 . --offset 90;", {"checkpoint": "3", "path": ".", "offset": "90"}),
        ("read_checkpoint 3 a --copy-to 'b c'", {"checkpoint": "3", "path": "a", "copy_to": "b c"}),
        ("read_checkpoint --copy_to=b 3 a", {"checkpoint": "3", "path": "a", "copy_to": "b"}),
        ("find_break 'cd a && make | grep \"$X\"'", {"command": 'cd a && make | grep "$X"'}),
        ("find_break 'pytest --timeout 5' --timeout 9", {"command": "pytest --timeout 5", "timeout": "9"}),
        (r'find_break "test \$(ls \`pwd\`) = \"\\$X\n\""', {"command": r'test $(ls `pwd`) = "\$X\n"'}),
        (r"""find_break 'grep "\$" a'""", {"command": r'grep "\$" a'}),
        ("cd /testbed && give_up 'It can't be `done`.'", {"reason": "It can't be `done`."}),
    ],
)
def test_the_other_commands_as_models_type_them(command, arguments):
    assert call("id", command).arguments == arguments


@pytest.mark.parametrize("command", ["give_up 'x'", "ls; find_break 'x'", "read_checkpoint 3 a"])
def test_the_name_of_a_tool_that_is_not_offered_is_the_shells(command):
    assert call("id", command, _typed.commands_for(tool_schemas())).tool == "bash"


def test_the_manual_has_each_usage():
    page = (Path(__file__).parents[2] / "docs/sweagent.md").read_text()
    assert "\n".join(each.usage for each in ALL.values()) in page


@pytest.mark.parametrize("rest", ["", "()", " --before 7", " 7", "(before=7)", " --before=7"])
def test_a_listing_as_models_type_it(rest):
    assert call("id", f"list_checkpoints{rest}").arguments == ({"before": "7"} if "7" in rest else {})


@pytest.mark.parametrize(
    "command",
    [
        "rewind",
        "rewind 3 no quotes",
        "rewind 3 'open",
        "rewind 3 x && ls",
        "rewind 3 x --keep a | cat",
        "rewind 3 x --keep a\nrm -r b",
        "rewind 3 x --keep a; rm -r b",
        "rewind 3 x --keep",
        "rewind 3 'x' --keep 'a' 'b'",
        "cd src && rewind 3 x --keep a",
        'ls; rewind 3 "Never `rm a`"',
        'cd "my dir" && rewind 3 "Never `rm a`"',
        'cat > a <<EOF\nx\nEOF\n# It\'s time.\nrewind 3 "Never `rm a`"',
        "list_checkpoints | tail",
        "read_checkpoint 3 a|head",
        "read_checkpoint 3 a >b",
        "read_checkpoint 3 a --copy-to b&&ls",
        "cd src && read_checkpoint 3 a",
        "find_break pytest -q",
        "find_break 'make' | grep 'good'",
        "cd src && find_break 'make'",
        'ls && find_break "test -e `touch a`"',
        'ls\ngive_up "Never `rm a`"',
        "give_up",
        "give_up --help",
        "give_up -h",
        "find_break --help",
    ],
)
def test_one_that_cannot_be_read_is_still_kept_from_the_shell(command):
    assert call("id", command).arguments.keys() == {UNREADABLE}
