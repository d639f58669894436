"""Starts and stops what a run has running, so that the store knows whose each change to the files is."""

from collections.abc import Callable
from dataclasses import replace

from agentrewind._errors import RewindError
from agentrewind._plugins import warn
from agentrewind._run.live import LiveRun
from agentrewind._run.tolerance import tolerated


def start_tracking(run: LiveRun) -> None:
    """Call before the run starts a process, so that whoever opens it after a crash looks for them."""
    if not run.activity.in_use:
        run.activity.in_use = True
        run.update()
        # Elsewhere it is Linux, and asking would cost a round trip.
        if run.sandbox.host_paths and run.activity.processes.boot is None:
            warn(run.name, "Processes can be followed only on Linux, so a rewind here leaves them running.")


def start_services(run: LiveRun) -> None:
    """Once there is a checkpoint, a service that fails must not stand in the way of a rewind that would mend it."""
    if not run.config.services:
        return
    services = run.activity.services

    def start() -> list[str]:
        services.stop()
        services.wanted = True
        return services.start()

    start_tracking(run)
    _save_files(run)
    failures = _as_the_runs(run, start)
    if failures and not run.history.checkpoints:
        raise RewindError(f"{failures[0]}\nMend the service, or take it out of `services`.")
    for failure in failures:
        warn(run.name, failure)


def restart(run: LiveRun) -> list[str]:
    """Start again what a rewind stopped, unless it is half done. Gives a sentence for each thing that failed."""
    failures: list[str] = []
    if run.activity.is_paused:
        with tolerated(run, "What the rewind stopped could not be started again"):
            if run.refreshed().restoring:
                return []
            activity = run.activity
            failures = _as_the_runs(run, activity.resume) if activity.has_something_to_resume else activity.resume()
    for failure in failures:
        warn(run.name, failure)
    return failures


def reenter_directory(run: LiveRun) -> None:
    """Call when files have moved while the shell went on."""
    if run.activity.in_use:
        with tolerated(run, "The shell may be in a directory that has been made anew"):
            run.activity.shell.reenter_directory()


def stop(run: LiveRun) -> None:
    """Call before closing. What a service writes as it stops is the run's, and later changes are not."""
    if run.closed or not run.activity.in_use:
        return
    with tolerated(run, "The run's shell and services could not be stopped and saved"):
        run.activity.stop()
        if run.state.author == "processes":
            _save_files(run)
        else:
            run.update()


def _as_the_runs(run: LiveRun, start: Callable[[], list[str]]) -> list[str]:
    if run.state.author == "others":
        # A store that cannot be written must not keep a service down.
        with tolerated(run, "The store could not be written"):
            run.update(lambda state: replace(state, author="processes"))
    failures = start()
    with tolerated(run, "The files could not be saved"):
        _save_files(run)
    return failures


def _save_files(run: LiveRun) -> None:
    with run.working():
        if run.state.files and not run.state.restoring:
            run.commit(run.observe()[0])
