"""What counts as one of the two commands, and how its words are read."""

import pytest

from agentrewind_sweagent._typed import UNREADABLE, call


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
    ],
)
def test_one_that_cannot_be_read_is_still_kept_from_the_shell(command):
    assert call("id", command).arguments.keys() == {UNREADABLE}
