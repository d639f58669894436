"""Knows the providers' keys, so that they reach neither the store nor a check."""

import json
import re
from collections.abc import Mapping

from agentrewind.endpoints import KEY_VARIABLES
from agentrewind_gateway._wires.wire import Item, Json, digest

MASK = b"<secret "

_VARIABLES = (*KEY_VARIABLES, "CODEX_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "DASHSCOPE_API_KEY", "LLM_API_KEY")
_HEADERS = ("authorization", "x-api-key", "api-key")
_SECRET = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]{12,}")
"""JSON writes it as it is. A shorter one is a stand-in, such as EMPTY, and may well be an ordinary word."""


class Secrets:
    """An agent that runs `env` has its key in its conversation."""

    def __init__(self, variables: Mapping[str, str], token: str) -> None:
        self._variables = dict(variables)
        self._masks: dict[bytes, bytes] = {}
        for each in (token, *(variables.get(name, "") for name in _VARIABLES)):
            self._add(each)

    def learn(self, headers: Mapping[str, str]) -> None:
        for name in _HEADERS:
            self._add(headers.get(name, "").rpartition(" ")[2])

    @property
    def variables(self) -> set[str]:
        """Those that hold one, whatever they are called."""
        keys = [each.decode() for each in self._masks]
        return {*_VARIABLES, *(name for name, value in self._variables.items() if any(key in value for key in keys))}

    def masked(self, item: Item) -> Json:
        """Its own value if it has none."""
        return _replaced(item, self._masks)

    def unmasked(self, item: Item) -> Json:
        return _replaced(item, {mask: secret for secret, mask in self._masks.items()})

    def _add(self, secret: str) -> None:
        if _SECRET.fullmatch(secret := secret.strip()):
            self._masks[secret.encode()] = b"%b%b>" % (MASK, digest(secret.encode())[:6].encode())


def _replaced(item: Item, replacements: Mapping[bytes, bytes]) -> Json:
    data = item.encoded
    for old in sorted(replacements, key=len, reverse=True):
        data = data.replace(old, replacements[old])
    return item.value if data == item.encoded else dict(json.loads(data))
