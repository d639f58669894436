"""`make lint` holds the layers in place, but it sees only imports by name."""

import re
from pathlib import Path

import agentrewind

CORE = Path(agentrewind.__file__).parent


def test_no_layer_names_another_in_a_string():
    named = {
        (path.relative_to(CORE).parts[0], layer)
        for path in CORE.rglob("*.py")
        for layer in re.findall(r"""["']agentrewind\.(_\w+)""", path.read_text())
    }
    # The package itself is on top, and loads its public names on first use.
    assert {each for each in named if each[0] != each[1]} == {("__init__.py", "_config"), ("__init__.py", "_run")}
