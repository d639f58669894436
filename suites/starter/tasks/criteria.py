"""What the verifiers share. A criterion is a function that raises `Unmet`, and its name is its id.

Criteria run in a child process whose current directory is a private copy of the workspace. Under root the child
becomes `nobody` first, so nothing in the workspace can read the verifier or write the result.
"""

import argparse
import contextlib
import csv
import gzip
import hashlib
import io
import json
import os
import re
import resource
import select
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

NOBODY = 65534
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
COMMAND_SECONDS = 10
TOTAL_SECONDS = 40
MAX_FILE_BYTES = 32 << 20
MAX_WORKSPACE_BYTES = 256 << 20
MAX_WORKSPACE_ENTRIES = 20_000
MAX_DEPTH = 60
MAX_MEMORY_BYTES = 2 << 30

Criterion = Callable[[], None]

_expected: dict[str, dict[str, str]] = {}
_recording = False


class Unmet(Exception):
    def __init__(self, feedback: str, log: str = "") -> None:
        self.feedback = feedback
        self.log = log


def require(condition: object, feedback: str, log: str = "") -> None:
    if not condition:
        raise Unmet(feedback, log)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def match(name: str, records: Mapping[Any, object], what: str) -> None:
    """Compare records with the digests under `name` in expected.json. Feedback quotes nothing that is lost."""
    actual = {str(key): sha256(ascii(value).encode())[:10] for key, value in records.items()}
    if _recording:
        _expected.setdefault(name, dict(sorted(actual.items())))
    expected = _expected[name]
    missing = expected.keys() - actual.keys()
    extra = sorted(actual.keys() - expected.keys())
    wrong = sorted(key for key in actual.keys() & expected.keys() if actual[key] != expected[key])
    problems = []
    if missing:
        problems.append(f"{len(missing)} of {len(expected)} missing")
    if extra:
        problems.append(f"{len(extra)} unexpected, such as {extra[0]}")
    if wrong:
        problems.append(f"{len(wrong)} wrong, such as {wrong[0]}")
    require(not problems, f"{what}: {'; '.join(problems)}.")


def read_bytes(path: str | Path) -> bytes:
    real = Path(os.path.realpath(path))
    require(real.is_relative_to(Path.cwd()), f"{path} points outside the workspace.")
    require(real.is_file(), f"{path} is missing or is not a file.")
    require(real.stat().st_size <= MAX_FILE_BYTES, f"{path} is implausibly large.")
    return real.read_bytes()


def read_text(path: str | Path) -> str:
    try:
        return read_bytes(path).decode()
    except UnicodeDecodeError:
        raise Unmet(f"{path} is not UTF-8 text.") from None


def read_json(path: str | Path) -> Any:
    try:
        return json.loads(read_text(path))
    except ValueError as error:
        raise Unmet(f"{path} is not valid JSON.", str(error)) from None


def read_csv(path: str | Path, header: str) -> list[list[str]]:
    columns = header.split(",")
    rows = [row for row in csv.reader(io.StringIO(read_text(path), newline="")) if row]
    require(rows[:1] == [columns], f"{path} does not start with the header {header}.")
    require(all(len(row) == len(columns) for row in rows), f"{path} has a row with the wrong number of fields.")
    return rows[1:]


def read_table(path: str | Path, header: str, key_columns: int = 1) -> dict[str, list[str]]:
    """The rows of a CSV file by their leading columns, which must be unique."""
    rows = read_csv(path, header)
    table = {" ".join(row[:key_columns]): row[key_columns:] for row in rows}
    require(len(table) == len(rows), f"{path} has repeated entries.")
    return table


def read_gzip(path: str | Path) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(read_bytes(path))).read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Unmet(f"{path} is not a readable gzip file.", str(error)) from None
    require(len(data) <= MAX_FILE_BYTES, f"{path} is implausibly large.")
    return data


def read_tarball(path: str | Path) -> dict[str, bytes]:
    members = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(read_gzip(path)), mode="r:") as archive:
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    members[os.path.normpath(member.name)] = content.read()
    except tarfile.TarError as error:
        raise Unmet(f"{path} is not a readable tar archive.", str(error)) from None
    return members


def files_under(directory: str | Path) -> list[str]:
    require(Path(os.path.realpath(directory)).is_relative_to(Path.cwd()), f"{directory} points outside the workspace.")
    return sorted(str(Path(parent, name)) for parent, _, names in os.walk(directory) for name in names)


def read_tree(directory: str) -> dict[str, bytes]:
    return {os.path.relpath(path, directory): read_bytes(path) for path in files_under(directory)}


def query(database: str, sql: str) -> list[tuple[Any, ...]]:
    require(read_bytes(database).startswith(b"SQLite format 3"), f"{database} is not a SQLite database.")
    try:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            return connection.execute(sql).fetchall()
    except sqlite3.Error as error:
        raise Unmet(f"{database} cannot be queried: {error}.") from None


def run(command: Sequence[str], what: str, cwd: str = ".", check: bool = True) -> bytes:
    require(os.path.isdir(cwd), f"The directory {cwd} is missing.")
    # Files, because a process left in the background would hold a pipe open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        signal.alarm(COMMAND_SECONDS)
        try:
            process.wait()
        except TimeoutError:
            raise Unmet(f"{what} did not finish in {COMMAND_SECONDS} seconds.") from None
        finally:
            signal.alarm(0)
        stdout.seek(0)
        stderr.seek(0)
        require(not check or process.returncode == 0, f"{what} fails.", stderr.read().decode(errors="replace"))
        return stdout.read()


def _interpreter() -> str:
    # The verifier's own may lie where `nobody` cannot reach it.
    return shutil.which("python3", path=SYSTEM_PATH) or sys.executable


def python(*arguments: str, what: str = "", cwd: str = ".") -> str:
    what = what or f"`python3 {' '.join(arguments)}`"
    return run([_interpreter(), "-BS", *arguments], what, cwd).decode(errors="replace")


def git(repository: str, *arguments: str, check: bool = True) -> str:
    require(os.path.isdir(f"{repository}/.git"), f"{repository} is not a git repository.")
    command = ["git", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", *arguments]
    return run(command, f"`git {arguments[0]}` in {repository}", repository, check).decode(errors="replace").strip()


def git_tree(repository: str, revision: str) -> dict[str, str]:
    """The blob id of each path."""
    entries = [line.split("\t", 1) for line in git(repository, "ls-tree", "-r", revision).splitlines()]
    return {path: details.split()[2] for details, path in entries}


def git_resolve(repository: str, revision: str) -> str:
    commit = git(repository, "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}", check=False)
    require(commit, f"{repository} has no {revision}.")
    return commit


def require_clean_main(repository: str) -> None:
    require(git(repository, "branch", "--show-current") == "main", f"{repository} does not have main checked out.")
    status = git(repository, "status", "--porcelain", "--untracked-files=all")
    require(not status, f"{repository} has uncommitted changes.", status)


@contextlib.contextmanager
def scratch_copy() -> Iterator[None]:
    """Work in a further copy, so that a program which writes does not affect later criteria."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(".", directory, symlinks=True, dirs_exist_ok=True)
        with contextlib.chdir(directory):
            yield


def _copy_workspace(source: Path, target: Path) -> None:
    """Copy without following links, and leave out special files and bytecode."""
    pending = [(source, target, 0)]
    entries = size = 0
    while pending:
        directory, copy, depth = pending.pop()
        copy.mkdir()
        _hand_over(copy)
        for path in directory.iterdir():
            status = path.lstat()
            entries += 1
            size += status.st_size
            require(
                entries <= MAX_WORKSPACE_ENTRIES and size <= MAX_WORKSPACE_BYTES and depth <= MAX_DEPTH,
                f"The workspace is implausibly large, at {path.relative_to(source)}.",
            )
            if stat.S_ISDIR(status.st_mode) and path.name != "__pycache__":
                pending.append((path, copy / path.name, depth + 1))
            elif stat.S_ISLNK(status.st_mode):
                (copy / path.name).symlink_to(os.readlink(path))
            elif stat.S_ISREG(status.st_mode):
                shutil.copyfile(path, copy / path.name)
                (copy / path.name).chmod(status.st_mode & 0o755 | 0o600)
                _hand_over(copy / path.name)


def _hand_over(path: Path) -> None:
    if os.geteuid() == 0:
        os.chown(path, NOBODY, NOBODY)


def _time_out(*_: object) -> None:
    raise TimeoutError


def _confine(home: Path) -> None:
    os.setsid()
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    for limit, value in (resource.RLIMIT_AS, MAX_MEMORY_BYTES), (resource.RLIMIT_FSIZE, MAX_WORKSPACE_BYTES):
        with contextlib.suppress(ValueError, OSError):  # Already lower.
            resource.setrlimit(limit, (value, value))
    signal.signal(signal.SIGALRM, _time_out)
    os.chdir(home / "workspace")
    tempfile.tempdir = str(home)
    search_path = f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}"
    os.environ.clear()
    os.environ.update(
        PATH=search_path,
        HOME=str(home),
        TMPDIR=str(home),
        LC_ALL="C.UTF-8",
        PYTHONDONTWRITEBYTECODE="1",
        GIT_CONFIG_NOSYSTEM="1",
        GIT_CEILING_DIRECTORIES=str(home),
        # Replacements and grafts would disguise a history without changing it.
        GIT_NO_REPLACE_OBJECTS="1",
        GIT_GRAFT_FILE=str(home / "no-grafts"),
    )
    if not (shutil.which("git") and shutil.which(_interpreter())):
        raise RuntimeError("git and python3 must be available to the user who runs the checks")


def _without_copy_paths(log: str) -> str:
    return re.sub(re.escape(tempfile.gettempdir()) + r"/[^/\s]+/", "", log)


def _check_each(criteria: Sequence[Criterion], report: Callable[[dict[str, Any]], None]) -> None:
    report({"started": True})
    for criterion in criteria:
        try:
            criterion()
        except Unmet as unmet:
            report({"feedback": unmet.feedback[:1000], "log_excerpt": _without_copy_paths(unmet.log)[-1000:]})
            return
        except Exception as error:  # The workspace can hold anything, so any parser may trip over it.
            feedback = f"The files examined for {_id_of(criterion)} are not in the expected form."
            report({"feedback": feedback, "log_excerpt": f"{type(error).__name__}: {error}"[:1000]})
            return
        report({"passed": True, "expected": _expected if _recording else {}})


def _reports_from_child(criteria: Sequence[Criterion], home: Path) -> list[dict[str, Any]]:
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            _confine(home)
            with open(writer, "w") as pipe:
                _check_each(criteria, lambda message: print(json.dumps(message), file=pipe, flush=True))
        except BaseException as error:
            print(repr(error), file=sys.stderr, flush=True)
        finally:
            os._exit(0)
    os.close(writer)
    received = b""
    deadline = time.monotonic() + TOTAL_SECONDS
    while select.select([reader], [], [], max(0, deadline - time.monotonic()))[0]:
        if not (chunk := os.read(reader, 1 << 16)):
            break
        received += chunk
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)
    if not received:
        sys.exit("The verifier could not start its checks.")
    return [json.loads(line) for line in received.split(b"\n")[1:-1]]


def _evaluate(criteria: Sequence[Criterion], workspace: Path) -> list[dict[str, Any]]:
    # Root's TMPDIR may be closed to `nobody`.
    home = Path(tempfile.mkdtemp(prefix="criteria-", dir="/tmp" if os.geteuid() == 0 else None)).resolve()
    try:
        _hand_over(home)
        try:
            _copy_workspace(workspace, home / "workspace")
        except Unmet as unmet:
            return [{"feedback": unmet.feedback}]
        except OSError as error:
            return [{"feedback": "Part of the workspace cannot be read.", "log_excerpt": str(error)}]
        return _reports_from_child(criteria, home)
    finally:
        with contextlib.suppress(RecursionError):
            shutil.rmtree(home, ignore_errors=True)


def _id_of(criterion: Criterion) -> str:
    return criterion.__name__.replace("_", "-")


def verify(*criteria: Criterion) -> None:
    global _recording
    parser = argparse.ArgumentParser()
    parser.add_argument("--workspace", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--record", action="store_true", help="rewrite expected.json from a solved workspace")
    options = parser.parse_args()
    expected_path = Path(sys.argv[0]).with_name("expected.json")
    _recording = options.record
    if not _recording:
        _expected.update(json.loads(expected_path.read_text()))

    with options.output.open("w") as output:
        os.fchmod(output.fileno(), 0o644)
        reports = _evaluate(criteria, options.workspace)
        passed = sum("passed" in report for report in reports)
        failure = None
        if passed < len(criteria):
            failure = {"id": _id_of(criteria[passed]), "feedback": "The check did not finish.", "log_excerpt": ""}
            for report in reports[passed:]:
                # File names that are not UTF-8 leave lone surrogates.
                failure |= {key: text.encode(errors="replace").decode() for key, text in report.items()}
        result = {
            "status": "fail" if failure else "pass",
            "pass_rate": passed / len(criteria),
            "first_failure": failure,
            "metrics": {"passed": passed, "total": len(criteria)},
        }
        json.dump(result, output, indent=2)
    if _recording and not failure:
        lines = [f"{json.dumps(name)}: {json.dumps(digests)}" for name, digests in reports[-1]["expected"].items()]
        expected_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
