"""Takes out of a tool's result whatever differs between two runs that did the same."""

import re

_END_LINES = 250
_LONGEST_LINE = 1_000
_MOST_CHARACTERS = 50_000
"""Only the lines at each end are masked, within these limits. The rest has to be the same as it stands."""

# A number is masked only where its unit or the words around it say what it is. Each pattern is tried only on output
# that has one of its hints. Every repeat that can fail is bounded or cannot start again inside itself.
_IDENTITIES = {
    "0x": r"\b0x[0-9a-f]{9,16}\b|\bat 0x[0-9a-f]+",
    "pid|tid|process|thread|goroutine|seed": r"(?i:(?<![a-z])(?:p?pid|tid|process|thread|goroutine|(?:hash)?seed))"
    r"\W{1,4}\d+",
    "request|trace|correlation|chunk": r"(?i:\b(?:request|trace|correlation|chunk)[-_ ]?id)\W{1,4}[\w-]+",
    "(node:|panicked|overflowed|sanitizer|memcheck": r"\(node:\d+\)|\(\d+\)(?= panicked| has overflowed)|==\d+==",
    "fault|abort|killed|terminated": r": +\d+ (?=Segmentation fault|Abort|Killed|Terminated)",
    "[1] |[2] |[3] ": r"^\[\d+\] \d+$",
    "localhost:|127.0.0.1:": r"(?:localhost|127\.0\.0\.1):[3-6]\d{4}\b",
    # Names that mktemp and its kin make up. What follows in the path stays.
    "tmp|/t/|pytest-of": r"/(?:pytest-\d+|go-build\d+|\.?tmp\.?\w{6,10})\b|/tmp/(?:cc|rustc)\w{6}\b|"
    r"/(?:tmp|T)/[\w.-]{1,40}[-_.](?=[a-z]{0,9}[A-Z\d])[A-Za-z\d]{6,10}(?![\w-])",
    # Which worker ran a test, and how far along it came.
    "%]": r"\[gw\d+\]|\[ *\d+%\](?= [A-Z]{5})|(?<=PASSED|FAILED) +\[ *\d+%\]",
    "cut|truncated|omitted|elided": r"\b\d[\d,]{0,12} (?:characters|bytes|tokens) (?=cut|truncated|omitted|elided)",
    "token count": r"token count: \d+",
}
_TIMES = {
    # The date stays: it seldom changes during a loop, and it tells one record from another.
    "": r"(?=\d)(?:(?<![\d:])\d\d?:\d\d:\d\d(?:[.,]\d+)?|(?<=\dT)\d\d[-_]\d\d[-_]\d\d(?:[-_.]\d+)?|"
    r"(?<![\w.])(?:\d+h ?)?(?:\d+m ?)?\d+(?:\.\d+)? ?(?:[nuµm]?s|secs?|(?:milli)?seconds?|(?:[kKMG]i?B|it)/s)\b)",
    "duration|elapsed|took|time": r"(?i:\b(?:duration|elapsed|took|(?:wall_)?time|timestamp)(?:_?(?:ms|s|seconds))?)"
    r"\W{1,4}\d[\d.:]*",
}
_TIME_IS_THE_POINT = re.compile(r"assert |Assertion\w*: |remaining|left\b|ETA|right:|[Ee]xpected:|[Aa]ctual:|Received:")
_MAY_VARY = re.compile(r"\d|tmp|/T/")
_COLOUR = re.compile(r"\x1b\[[\d;?]{0,30}[A-Za-z]")
_PADDING = re.compile(r"===+|---+|___+")
_TEST_MARKS = re.compile(r"(?<!\S)[.FEsxX]+(?= \[ ?\d+%\]$)")
_CARGO_WORK = re.compile(r" *(?:(?:Compiling|Checking|Fresh|Downloaded) \S+ v\d|Blocking waiting |Locking \d)")
_CARGO_VERDICT = re.compile(r" *Finished .* target\(s\)|error: could not compile ")


def masked(text: str) -> str:
    """For comparing, and not for reading: the lines are sorted, as parallel jobs finish in any order."""
    # Some harnesses wrap the output in JSON or in a repr.
    head = text.replace("\\n", "\n").split("\n", _END_LINES)
    middle, *tail = head.pop().rsplit("\n", _END_LINES)
    if len(tail) < _END_LINES:
        middle, tail = "", [middle, *tail]
    lines, untouched, budget = [], [middle], _MOST_CHARACTERS
    # The verdict tends to come last.
    for line in reversed([*head, *tail]):
        # A progress bar draws over itself.
        line = line.rstrip().rpartition("\r")[2]
        if len(line) <= _LONGEST_LINE and (budget := budget - len(line)) >= 0:
            lines.append(_COLOUR.sub("", line))
        else:
            untouched.append(line)
    return "\n".join([*sorted(filter(None, _masked_lines(lines))), *untouched])


def _masked_lines(lines: list[str]) -> list[str]:
    # Cargo names what it builds only the first time. In a build that was cut short, that is the progress.
    if any(map(_CARGO_VERDICT.match, lines)):
        lines = [line for line in lines if not _CARGO_WORK.match(line)]
    text = "\n".join(lines).lower()
    identities, times = (
        [re.compile(pattern) for hints, pattern in table.items() if any(hint in text for hint in hints.split("|"))]
        for table in (_IDENTITIES, _TIMES)
    )

    def mask(line: str) -> str:
        is_assertion = line.startswith("E  ")
        # The width of padding follows that of what it surrounds.
        line = " ".join(line.split())
        if not _MAY_VARY.search(line):
            return line
        if line.endswith("%]"):
            line = _TEST_MARKS.sub(lambda marks: "".join(sorted(marks[0])), line)
        for pattern in identities if is_assertion or _TIME_IS_THE_POINT.search(line) else identities + times:
            line = pattern.sub("#", line)
        return _PADDING.sub("==", line)

    return list(map(mask, lines))
