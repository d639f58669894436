"""Keeps the values that a harness gave its shell out of the store, wherever the agent has copied them."""

import re
from collections.abc import Callable, Mapping

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
_SHORTEST_NAMED, _SHORTEST_OTHER = 4, 8
_PLACEHOLDER = re.compile(r"\0(\d)([^\0]*)\0")
_SPELLINGS: list[Callable[[str], str]] = [
    lambda value: value.replace("'", "'\\''"),
    lambda value: re.sub(r'(["$`\\])', r"\\\1", value),
    lambda value: value.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n").replace("\t", "\\t"),
    lambda value: value,
]
"""In single quotes, in double quotes, in $'...', and bare."""


class Secrets:
    def __init__(self) -> None:
        self.injected: set[str] = set()
        """Variables that the harness sets as it goes, of which only the names are stored."""
        self._values: dict[str, str] = {}
        self._placeholders: dict[str, str] = {}

    def suspect(self, exported: Mapping[str, str]) -> None:
        """Any variable that a shell starts with may be one, unless it is short or a path."""
        for name, value in exported.items():
            if _SECRET_NAME.search(name) or (len(value) >= _SHORTEST_OTHER and not value.startswith("/")):
                self._add(name, value)

    def declare(self, secrets: Mapping[str, str]) -> None:
        self.injected.update(secrets)
        for name, value in secrets.items():
            self._add(name, value)

    def export(self, name: str) -> str:
        """A statement that holds no value until it is revealed, however short that is."""
        return f"declare -x {name}='\x000{name}\0'"

    def hide(self, text: str) -> str:
        if not (found := [spelt for spelt in [*self._placeholders] if spelt in text]):
            return text
        pattern = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
        return re.sub(pattern, lambda match: self._placeholders[match[0]], text)

    def reveal(self, text: str) -> str:
        """With the values that this shell was given. One that it was not given is empty."""
        return _PLACEHOLDER.sub(lambda match: _SPELLINGS[int(match[1])](self._values.get(match[2], "")), text)

    def by_name(self, text: str) -> str:
        return _PLACEHOLDER.sub(r"$\2", self.hide(text))

    def _add(self, name: str, value: str) -> None:
        self._values[name] = value
        if len(value) >= _SHORTEST_NAMED:
            for number, spell in enumerate(_SPELLINGS):
                self._placeholders.setdefault(spell(value), f"\0{number}{name}\0")
