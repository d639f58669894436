"""Which calls count as outside effects by default."""

import pytest

from agentrewind._turn.effects import agentrewind_effect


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
    assert agentrewind_effect("shell", {"command": command}) == effect


@pytest.mark.parametrize(
    ("tool", "arguments", "effect"),
    [
        ("http", {"url": "https://example.com", "method": "put"}, "http"),
        ("requests_post", {"url": "https://example.com"}, "http"),
        ("http", {"url": "https://example.com", "method": "GET"}, None),
        ("write_file", {"path": "release.sh", "content": "git push"}, None),
        ("terminal", {"commands": ["ls", "git push"]}, "git push"),
        ("exec", {"cmd": ["git", "push"]}, "git push"),
        ("shell", {"command": 7}, None),
    ],
)
def test_tools(tool, arguments, effect):
    assert agentrewind_effect(tool, arguments) == effect
