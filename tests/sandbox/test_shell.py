"""The state of a persistent bash goes back with the files."""

import subprocess
import sys

import pytest

from agentrewind import RewindError, Run
from agentrewind._environment.processes import shell_state
from tests.command import agentrewind
from tests.minimal.harness import Minimal
from tests.parts import saved_parts

SET_UP = r"""
mkdir -p 'a dir' other third; cd other; pushd ../third; pushd '../a dir'
export EXPORTED=$'two\nlines, a \'quote\' and \xff'; plain='$(not run)'; declare -ri number=7
list=(one 'two words'); unset HOME
if ((BASH_VERSINFO > 3)); then declare -A table=([a key]=value); else table=none; fi
shopt -s extglob; eval 'greet() { case $1 in +(b)|aa) echo "hello $1";; esac; }'; shopt -u extglob
shared() { echo hello a; }; export -f shared
alias hi='greet aa'; umask 027; set -o noclobber -o pipefail -u; shopt -s nullglob; trap 'echo bye' USR1; IFS=:
"""
SHOW = """
dirs -l; echo "$OLDPWD ${HOME-none}"; declare -p EXPORTED plain number list table IFS; declare -f; alias; hi
bash -c shared; umask; set +o; shopt; trap -p; env | grep -av ^_= | sort | cksum
"""


def out(run, command):
    code, output = run.shell(command)
    assert code == 0, output
    return output.strip()


def test_every_kind_of_state_goes_back_and_forth(box):
    with Run.open("job", box.workspace) as run:
        start, fresh = run.checkpoint(), run.shell(SHOW)
        out(run, SET_UP)
        middle, shown = run.checkpoint(), out(run, SHOW)
        assert "hello aa\nhello a\n0027" in shown
        out(run, "cd /; dirs -c; unset -f greet; unalias hi; umask 0; set +o noclobber; export LATER=1 HOME=/ plain=2")
        assert "working directory, variables, functions and options are back" in run.rewind(middle.id).memory
        assert out(run, SHOW) == shown
        run.rewind(start.id)
        assert run.shell(SHOW) == fresh
        run.undo()
        assert out(run, SHOW) == shown


def test_a_virtualenv_is_active_again_in_a_directory_that_was_deleted(workspace):
    with Run.open("job", workspace) as run:
        out(run, f"mkdir app; cd app; {sys.executable} -m venv --without-pip env; . env/bin/activate")
        point = run.checkpoint()
        out(run, "deactivate; rm -r ../app")
        run.rewind(point.id)
        assert out(run, "ls; python -c 'import sys; print(sys.prefix)'") == f"env\n{workspace}/app/env"
        assert str(workspace) not in out(run, "deactivate; echo $PATH")


def test_the_state_outlives_the_process_and_follows_a_rewind_from_the_command_line(box):
    with Run.open("job", box.workspace) as run:
        out(run, "export STAGE=one")
        run.checkpoint()
        out(run, "STAGE=two")
    with Run.open("job", box.workspace) as run:
        assert out(run, "echo $STAGE") == "two"
    agentrewind("rewind", "job", 0)
    with Run.open("job", box.workspace) as run:
        assert out(run, "echo $STAGE") == "one"


def test_secrets_and_their_copies_are_not_stored(workspace, store, monkeypatch):
    monkeypatch.setenv("DATABASE", "it's $hunter2")
    with Run.open("job", workspace) as run:
        out(run, 'url="db://$DATABASE/x"; list=("$DATABASE"); alias db="echo $DATABASE"; export DATABASE=$DATABASE!')
        out(run, 'bash -c "sleep 600; :" "$DATABASE" &')
        run.checkpoint()
        out(run, "pkill -P $!; wait")
    assert "hunter2" not in saved_parts(store, "job")
    assert "db://" in saved_parts(store, "job")
    monkeypatch.setenv("DATABASE", 'a "new" one\'s')
    with Run.open("job", workspace) as run:
        assert out(run, 'echo "$url|$list|$DATABASE"') == """db://a "new" one's/x|a "new" one's|a "new" one's!"""


def test_an_array_as_bash_3_prints_it_is_saved_as_a_later_one_does():
    printed = """declare -a list='([0]="it'\\''s")'\n"""
    records = ["directory", "1", "/", "", "variable", "list", "it's", printed, "end", "", "", ""]
    assert shell_state.parse("\0".join(records)).statements["variable list"] == """declare -a list=([0]="it's")\n"""


def test_no_command_breaks_the_shell(box):
    with Run.open("job", box.workspace) as run:
        syntax_error = 1 if out(run, "kept=yes; echo $BASH_VERSINFO") == "3" else 2
        for command, code in [
            ("exit 3", 3),
            ("echo 'unclosed", syntax_error),
            ("if then", syntax_error),
            ("echo $((1/0))", 1),
            ("kill -9 $$", 137),
            ("exec true", 0),
            ("set -e; false", 1),
            ("cat; read line", 1),
            ("exec >/dev/null 2>&1 </dev/zero", 0),
            ("printf() { :; }; declare() { :; }; alias builtin=false", 0),
        ]:
            assert run.shell(command).exit_code == code, command
            assert out(run, "echo $kept") == "yes", command
        assert len(out(run, "yes | head -c 5000000")) < 17_000
        assert run.shell("set -x; echo traced").output.count("\n") == 2


def test_a_timeout_stops_that_command_and_nothing_earlier(box):
    with Run.open("job", box.workspace) as run:
        earlier = out(run, "kept=yes; sleep 600 & echo $!")
        code, later = run.shell("setsid sleep 600 & echo $!; sleep 600", timeout=0.5)
        assert code is None
        assert out(run, "echo $kept") == "yes"
        assert box.sh(f"ps -o state= -p {later.strip()} || true") in ("", "Z")
        assert box.sh(f"ps -o state= -p {earlier}; kill {earlier}") == "S"


@pytest.mark.parametrize(("command", "timeout"), [("a\0b", 1), (["ls"], 1), ("\ud800", 1), ("ls", 0), ("ls", None)])
def test_a_bad_command_is_refused(workspace, command, timeout):
    with Run.open("job", workspace) as run, pytest.raises(RewindError, match=r"not a command|`timeout`"):
        run.shell(command, timeout)


class Terminal:
    """A harness's shell, which lasts from turn to turn."""

    def __init__(self, directory):
        self.directory, self.process, self.scripts, self.busy = directory, None, 0, False

    def start(self):
        if not self.process or self.process.poll() is not None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.process = subprocess.Popen(["bash"], cwd=self.directory, **pipes)

    def stop(self):
        self.process.communicate()

    def run(self, script):
        self.scripts += 1
        if not self.busy:
            self.type(script)

    def type(self, command):
        print(f"{command}\necho END", file=self.process.stdin, flush=True)
        return "".join(iter(self.process.stdout.readline, "END\n")).strip()

    def use(self, turn, command, secrets=None):
        with turn.shells.using(self, secrets):
            return self.type(command)


@pytest.fixture
def terminal(workspace):
    terminal = Terminal(workspace)
    yield terminal
    terminal.process.kill()
    terminal.process.wait()


def opened(workspace):
    return Minimal().open("job", workspace)


def test_a_harness_shell_is_probed_only_after_a_command(workspace, store, terminal):
    with opened(workspace) as turn:
        terminal.use(turn, "export LATE=hunter2; copy=x$LATE", {"LATE": "hunter2"})
        before = terminal.scripts
        turn.before_model(), turn.before_model()
        assert terminal.scripts == before
    assert "hunter2" not in saved_parts(store, "job")


def test_a_harness_shell_that_outlives_a_turn_goes_on_unless_the_run_was_rewound(workspace, terminal):
    with opened(workspace) as turn:
        pid = terminal.use(turn, "first=1; echo $$")
        turn.before_model()
    with opened(workspace) as turn:
        assert terminal.use(turn, "second=2; echo $$") == pid
    terminal.stop()
    with opened(workspace) as turn:
        assert terminal.use(turn, "echo $first $second") == "1 2"
    agentrewind("rewind", "job", 0)
    with opened(workspace) as turn:
        assert terminal.use(turn, "echo $first $second") == "1"


def test_a_busy_harness_shell_is_left_running(workspace, terminal):
    with opened(workspace) as turn:
        pid = terminal.use(turn, "echo $$")
        terminal.busy = True
        terminal.use(turn, "late=1")
        terminal.busy = False
        assert terminal.use(turn, "echo $$ $late") == f"{pid} 1"
