"""Which calls count as outside effects by default."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentrewind._turn.default_effects import recognise

PUSHES = [
    'git commit -m "Fix it\n\nIt\'s done." && git push',
    "git commit -m 'Add --dry-run' && git push",
    "git commit -m \"$(cat <<'EOF'\nIt's (nearly\n\ndone\nEOF\n)\" && git push",
    "git push -o 'not a --dry-run at all'",
    "git -c 'user.name=A B' --git-dir .git push",
    "git push # --dry-run",
    "# it's time \\\ngit push",
    "echo a#b; git push",
    "git \\\n  push",
    "gi\\\nt pu\\\nsh",
    "echo a\n\\git 'pu'\"sh\"",
    "git 2>&1 push",
    "true && git >log push",
    "echo a | tr a b | cat\ngit push\necho a > b",
    "false || git push |& cat",
    'echo "pushed: $(git push)"',
    "echo `git push`",
    "cat <(git push)",
    "(cd . && { ! git push; })",
    "ship() { git push; }; ship",
    "for remote in a b; do git push $remote; done",
    "case b in a|b) git push;; esac",
    "case c in\n  a|b) ls;;\n  c | d)\n    git push\n    ;;\nesac",
    "case c in\na' '1* | \\\nb' '2*)\n  x='|';;\n*) x='';;\nesac\ngit push",
    "[[ a =~ (a|b) ]] && git push",
    "echo $((1 << 2 | 1))\ngit push",
    "echo '<<EOF'\ngit push",
    'echo "a\n<<EOF\n"\ngit push',
    "ls # <<EOF\ngit push",
    "cat <<EOF\nit's\nEOF\ngit push",
    "cat <<EOF > notes && git push\ntext\nEOF",
    "cat <<EOF; git push\ntext\nEOF",
    "cat > notes <<EOF 2>&1 && git commit -m 'a\nb' && git push\ntext\nEOF",
    "cat <<-EOF\n\ttext\n\tEOF\ngit push",
    "for i in 1; do cat <<EOF; done\ntext\nEOF\ngit push",
    "cat <<EOF\n  it's $(git push $(echo origin))\nEOF",
    "cat <<EOF\n`git push`\nEOF",
    "cd . && bash -e <<'EOF'\ngit push\nEOF",
    "bash -s first <<EOF > log\ngit push\nEOF",
    "bash > log <<EOF\ngit push\nEOF",
    "cat <<'EOF' | sh\ngit push\nEOF",
    "bash <<< 'git push'",
    "echo git push | bash",
    "bash -euo pipefail -c 'git push' name",
    'sh -c "bash -c \\"eval \'git push\'\\""',
    "bash -c $'ls\\ngit push'",
    "eval git push",
    "env -u HOME A=1 timeout -s KILL 1.5m nice -n 5 git push",
    "echo origin | xargs -I {} git push {}",
    "time command git push",
    "git push\necho 'unclosed",
    "git push\nif then fi )",
    "echo caf\u00e9 {\U000e0041 \udcff; git push",
]
MENTIONS = [
    "git commit -m 'First\ngit push\nlast'",
    'git commit -m "First\n\ngit push"',
    "git commit -m \"$(cat <<'EOF'\ngit push\nEOF\n)\"",
    "ls # && git push",
    "echo \\\n git push",
    "echo '$(git push)' \"\\$(git push)\"",
    "echo ';' git push",
    "cat > ship.sh <<EOF\ngit push\nEOF",
    "cat > ship.sh <<'END OF IT'\ngit push\nEND OF IT\nls",
    "cat <<'EOF'\n$(git push)\nEOF",
    "cat <<\\EOF\n`git push`\nEOF",
    "cat <<EOF\n\\$(git push)\nEOF",
    "cat <<EOF\nEOF is the end\n  EOF\ngit push\nEOF",
    "cat <<A <<B\none\nA\ngit push\nB",
    "(cat <<EOF)\ngit push\nEOF",
    "cat <<EOF\ngit push",
    "cat <<EOF; bash < /dev/null\ngit push\nEOF",
    "bash /dev/null <<EOF\ngit push\nEOF",
    "bash -n <<EOF\ngit push\nEOF",
    "bash -c 'echo $0' 'git push'",
    "env -i echo git push",
    "echo 'unclosed\ngit push",
]


def effect_of(command):
    return recognise("shell", {"command": command})


@pytest.mark.parametrize("script", PUSHES + MENTIONS, ids=ascii)
def test_a_script_is_read_as_bash_reads_it(script, tmp_path):
    (tmp_path / "git").write_text('#!/bin/sh\nfor word; do [ "$word" != push ] || : > pushed; done\n')
    (tmp_path / "git").chmod(0o700)
    variables = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    subprocess.run([shutil.which("bash"), "-c", script], cwd=tmp_path, env=variables, input=b"", capture_output=True)
    assert (tmp_path / "pushed").exists() == (script in PUSHES)
    assert effect_of(script) == ("git push" if script in PUSHES else None)


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ("git push", "git push"),
        ("git add -A && git commit -m 'x; y' && git -C repo push -f origin main", "git push"),
        ("cd x\nGIT_TRACE=1 timeout 60 /usr/bin/git push", "git push"),
        ("bash -lc 'git push'", "git push"),
        ("if true; then git push; fi", "git push"),
        ("out=$(git push 2>&1)", "git push"),
        ("python -m twine upload dist/*", "publish"),
        ("uv publish", "publish"),
        ("npm publish --access public", "publish"),
        ("docker push example/app", "publish"),
        ("curl -X POST https://example.com", "http"),
        ("curl -sS https://example.com \\\n  -d a=1", "http"),
        ("curl --request=delete https://example.com", "http"),
        ("wget --post-data a=1 https://example.com", "http"),
        ("gh pr create --fill", "http"),
        ("gh pr create --body 'Adds --dry-run and --help'", "http"),
        ("gh api repos/a/b -X DELETE", "http"),
        ("https PUT example.com a=1", "http"),
        ("mvn clean deploy", "publish"),
        ("sudo -u git git push", "git push"),
        ("uv run --with twine python3.12 -m twine upload dist/*", "publish"),
        ("git push -n", None),
        ("curl -H 'Note: a -d b' https://example.com", None),
        ("git push --dry-run", None),
        ("git stash push", None),
        ("git commit -m 'then git push'", None),
        ("echo git push", None),
        ("grep -r 'npm publish' .", None),
        ("cat > notes <<'EOF'\ngit push\nEOF", None),
        ("curl -fsSL https://example.com", None),
        ("curl -G -d q=1 https://example.com", None),
        ("echo 'unclosed", None),
    ],
)
def test_commands(command, effect):
    assert effect_of(command) == effect


@pytest.mark.parametrize(
    ("tool", "arguments", "effect"),
    [
        ("http", {"url": "https://example.com", "method": "put"}, "http"),
        ("requests_post", {"url": "https://example.com"}, "http"),
        ("http", {"url": "https://example.com", "method": "GET"}, None),
        ("write_file", {"path": "release.sh", "content": "git push"}, None),
        ("terminal", {"commands": ["ls", "git push"]}, "git push"),
        ("exec", {"cmd": ["git", "push"]}, "git push"),
        ("exec", {"cmd": ["bash", "-lc", "ls && git push"]}, "git push"),
        ("exec", {"cmd": ["git", "commit", "-m", "git push"]}, None),
        ("exec", {"cmd": ["git add .", "git push"]}, "git push"),
        ("shell", {"command": "echo \ud800 \0; git push"}, "git push"),
        ("shell", {"command": 7}, None),
    ],
)
def test_tools(tool, arguments, effect):
    assert recognise(tool, arguments) == effect


LARGE = {
    "file": "cat > notes <<'EOF'\n" + "it's (a << b\n" * 200_000 + "EOF\ngit push",
    "message": "git commit -m '" + "word " * 200_000 + "' && git push",
    "pipeline": "a | " * 2_000 + "git push",
    "subshells": "( " * 3_000 + "git push" + " )" * 3_000,
    "wrappers": "sudo " * 3_000 + "git push",
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_or_deep_script_is_read_to_its_end(name):
    assert effect_of(LARGE[name]) == "git push"


@pytest.mark.parametrize("piece", ["a=(", ")", "<<", '"$(', "cat <<A ", "eval "])
def test_a_script_that_would_take_too_long_is_read_in_part(piece, monkeypatch):
    monkeypatch.setattr("agentrewind._turn.bash_commands._MOST_CPU_SECONDS", 0.1)
    assert effect_of("git push\n" + piece * 100_000) == "git push"


def test_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(effect_of, (PUSHES + MENTIONS) * 5))
    assert found == (["git push"] * len(PUSHES) + [None] * len(MENTIONS)) * 5


def test_an_ordinary_command_does_not_load_the_parser():
    program = (
        "import sys; from agentrewind._turn.default_effects import recognise;"
        "recognise('shell', {'command': 'pytest -x'}); print(*sys.modules)"
    )
    assert "tree_sitter" not in subprocess.check_output([sys.executable, "-c", program], text=True)
