"""Starts and stops what a run has running, so that the store knows whose each change to the files is."""

from collections.abc import Callable
from dataclasses import replace

from agentrewind._errors import RewindError
from agentrewind._plugins import emit
from agentrewind._run.live import LiveRun
from agentrewind._store.records import MoveRecord


def enlist(run: LiveRun) -> None:
    """Call before the run starts a process, so that whoever opens it after a crash looks for them."""
    with run.working():
        if not run.activity.in_use:
            run.activity.in_use = True
            run.note()
            if run.activity.processes.boot is None:
                message = "Processes can be followed only on Linux, so a rewind here leaves them running."
                emit("warning", run.name, message=message)


def start_services(run: LiveRun) -> None:
    """Once there is a checkpoint, a service that fails must not stand in the way of a rewind that would mend it."""
    if not run.config.services:
        return
    services = run.activity.services

    def start() -> list[str]:
        services.stop()
        services.wanted = True
        return services.start()

    enlist(run)
    _settle(run)
    failures = _as_the_runs(run, start)
    if failures and not run.history.checkpoints:
        raise RewindError(f"{failures[0]}\nMend the service, or take it out of `services`.")
    _warn(run, failures)


def resume(run: LiveRun, move: MoveRecord | None) -> None:
    """Start again what a rewind stopped, whether it went through or rolled back. Half restored, nothing starts."""
    if not run.activity.is_paused:
        return
    try:
        with run.working():
            if run.cursor.restoring:
                return
        failures = _as_the_runs(run, run.activity.resume)
        _warn(run, failures)
        if move and failures:
            listed = [*failures, *move.facts.get("notes", {}).get("first", ())]
            move.facts["notes"] = {"first": listed, "count": len(listed)}
            run.commit(run.cursor, replace(move))
    except RewindError as error:
        _warn(run, [f"After the rewind: {error}"])


def wind_down(run: LiveRun) -> None:
    """Call before closing. What a service writes as it stops is the run's, and later changes are not."""
    if run.closed or not run.activity.in_use:
        return
    try:
        run.activity.stop()
        if run.cursor.notes.get("busy"):
            _settle(run)
        else:
            run.note()
    except RewindError as error:
        _warn(run, [f"As the run closed: {error}"])


def _as_the_runs(run: LiveRun, start: Callable[[], list[str]]) -> list[str]:
    # In memory first: a store that cannot be written must not keep a service down.
    run.cursor.notes["busy"] = True
    failures = start()
    try:
        _settle(run)
    except RewindError as error:
        _warn(run, [f"The files could not be saved. {error}"])
    return failures


def _settle(run: LiveRun) -> None:
    with run.working():
        if run.cursor.files and not run.cursor.restoring:
            run.commit(run.look()[0])


def _warn(run: LiveRun, messages: list[str]) -> None:
    for message in messages:
        emit("warning", run.name, message=message)
