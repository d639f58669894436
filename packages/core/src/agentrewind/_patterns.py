"""Gitignore patterns as rules that judge one path at a time."""

import re
from collections.abc import Iterable

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

# pathspec's expressions also match everything below a match. Git instead stops at an excluded directory,
# which is what gives `!` its meaning.
_ANY_KIND = "(?:(?P<ps_d>/)|$)"
_DIRECTORY = "(?P<ps_d>/)"


def to_rules(patterns: Iterable[str]) -> list[list[str | bool]]:
    """Raises ValueError for a pattern that is not valid."""
    rules: list[list[str | bool]] = []
    for pattern in patterns:
        try:
            parsed = GitIgnoreSpecPattern(pattern)
        except (ValueError, re.error) as error:
            raise ValueError(f"{pattern!r} is not a valid gitignore pattern") from error
        if parsed.regex is None:
            continue
        regex, excludes = str(parsed.regex.pattern), bool(parsed.include)
        if regex.endswith(_ANY_KIND):
            rules.append([regex.removesuffix(_ANY_KIND) + r"\Z", excludes, False])
        elif regex.endswith(_DIRECTORY):
            below = "/.+" if regex != _DIRECTORY and pattern.rstrip().endswith("/**/") else ""
            rules.append([regex.removesuffix(_DIRECTORY) + below + r"/\Z", excludes, True])
        else:
            rules.append([regex, excludes, False])
    return rules
