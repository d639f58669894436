"""Starts the gateway and the command behind it, and says how that went."""

import logging
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, redirect_stderr
from functools import partial
from logging.handlers import BufferingHandler
from typing import NamedTuple

from agentrewind import RewindError
from agentrewind.adapter import printable
from agentrewind_gateway import _child, _clients
from agentrewind_gateway._clients.claude import HINTS_VARIABLE
from agentrewind_gateway._clients.client import BASE_URLS, TOKEN_VARIABLE, Launch, Provider
from agentrewind_gateway._server import Server
from agentrewind_gateway._session import Session
from agentrewind_gateway._settings import Settings
from agentrewind_gateway._upstream import ALIASES, upstreams

_MIRROR_KEY = "AGENTREWIND_MIRROR_KEY"
_MOST_WARNINGS = 20
_VERDICTS = {"passed": "Its checks passed.", "failed": "It failed.", "stopped": "It ended unfinished."}


class Outcome(NamedTuple):
    code: int
    """The command's, or minus its signal."""
    last_line: str


def wrap(command: Sequence[str], settings: Settings, flags: Mapping[Provider, str | None]) -> Outcome:
    variables = {name: value for name, value in os.environ.items() if name != _MIRROR_KEY}
    targets, client = upstreams(flags, variables), _clients.started_by(command[0])
    if not shutil.which(command[0]):
        raise RewindError(f"There is no program called {command[0]}. Give a command after --, as in `wrap -- claude`.")
    launch = Launch(list(command), variables, settings.directory, targets, [each for each in flags if flags[each]])
    if directory := settings.directory:
        states = (each for known in (_clients.UNKNOWN, *_clients.KNOWN) for each in known.state)
        launch.protected += [os.path.join(directory, each) for each in states]
    with closing(Server(targets)) as server:
        client.prepare(launch, server.address)
        session = server.call(partial(Session, settings, client, launch, server.token))
        code = 1
        try:
            with _warnings_held_back(), server.serving(session):
                started = partial(setattr, session.processes, "root")
                code = _child.run(launch.command, _redirected(launch, server), started)
        finally:
            server.call(partial(session.close, by_itself=code == 0))
    return Outcome(code, _last_line(session, settings))


def _redirected(launch: Launch, server: Server) -> dict[str, str]:
    variables = launch.variables | {TOKEN_VARIABLE: server.token, HINTS_VARIABLE: "1"}
    for provider in launch.redirected:
        names = [BASE_URLS[provider], *filter(variables.get, ALIASES[provider])]
        variables |= dict.fromkeys(names, server.base_url(provider))
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in variables):
        exempt = variables.get("no_proxy") or variables.get("NO_PROXY") or ""
        variables |= dict.fromkeys(
            ("no_proxy", "NO_PROXY"), exempt if exempt == "*" else f"{exempt},127.0.0.1".lstrip(",")
        )
    return variables


@contextmanager
def _warnings_held_back() -> Iterator[None]:
    """They would be drawn over a full-screen program, and then wiped."""
    if not sys.stderr.isatty():
        yield
        return
    held = BufferingHandler(sys.maxsize)
    logging.root.addHandler(held)
    try:
        with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
            yield
    finally:
        logging.root.removeHandler(held)
        for line in [*dict.fromkeys(map(held.format, held.buffer))][-_MOST_WARNINGS:]:
            print(printable(line), file=sys.stderr)


def _last_line(session: Session, settings: Settings) -> str:
    driver = session.driver
    if not session.others and not session.steps:
        return "AgentRewind: no request reached the gateway, so nothing was protected."
    if not driver.has_saved:
        return "AgentRewind: no step of an agent was saved, so nothing was protected."
    spent, rewinds = driver.spent, driver.harness.rewinds
    look = shlex.join(["agentrewind", "log", driver.run.name, *["--store", str(settings.store)] * bool(settings.store)])
    sentences = [
        f"AgentRewind: saved as the run {driver.run.name},",
        f"with {rewinds:,} rewind(s) this time and {spent.input + spent.output:,} tokens in all.",
        driver.verdict and _VERDICTS.get(driver.verdict.status),
        driver.has_unrun_checks and "Its checks did not run on its last steps.",
        session.guesses and f"Its last {session.guesses:,} request(s) passed for a subagent's, with no checkpoint.",
        rewinds and "Resume it only inside `agentrewind wrap`.",
        f"See `{look}`.",
    ]
    return " ".join(each for each in sentences if isinstance(each, str))
