"""Sandboxes that have no Python, reached through Docker or one command at a time."""

import platform
import subprocess
from contextlib import closing

import pytest

from agentrewind import RewindError, Run
from agentrewind._sandbox import interpreters
from agentrewind.adapter import Remote, move
from agentrewind.docker import Container
from tests.boxes import BARE, BUSYBOX, IMAGE, docker
from tests.command import in_process
from tests.minimal.harness import Minimal

pytestmark = pytest.mark.container
OURS = "find /dev /tmp /var /.a* -name '.agentrewind*' 2>/dev/null || true"


def remote(box, paths=(), uploads=None):
    """`uploads` is a list, which gets the size of each."""

    def execute(script, variables):
        assert uploads is None or sum(map(len, (variables or {}).values())) < 32_000
        names = [f"--env={name}={value}" for name, value in (variables or {}).items()]
        command = ["docker", "exec", *names, box.name, "/bin/sh", "-c", script]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def upload(data, path):
        uploads.append(len(data))
        docker("exec", "--interactive", box.name, "sh", "-c", 'cat >"$0"', path, input=data)

    return Remote(execute, "/work", paths, upload=None if uploads is None else upload)


@pytest.fixture(autouse=True)
def no_usual_file(tmp_path, monkeypatch):
    monkeypatch.setattr(interpreters, "usual_file", lambda: tmp_path / "cache/python.tar.gz")


@pytest.fixture
def other_host(monkeypatch):
    """A Mac, whose Python is of no use."""
    sources = interpreters.on_this_machine
    monkeypatch.setattr(
        interpreters, "on_this_machine", lambda named: [each for each in sources(named) if each[1] != interpreters.own]
    )


def goes_back(box, workspace, config=None):
    box.sh("echo old > kept")
    with Run.open("job", workspace, config=config) as run:
        run.checkpoint()
        box.sh("echo new > kept; touch added")
        run.rewind(0)
    assert box.sh("ls -A; cat kept") == "kept\nold"


@pytest.mark.parametrize("image", [BARE, BUSYBOX])
def test_a_container_goes_back_and_never_has_the_interpreter(start_container, image):
    box = start_container(image=image)
    variables = box.sh("env | sort")
    with Run.open("job", box.workspace) as run:
        run.checkpoint()
        assert box.sh(f"command -v python3 || command -v python || true; {OURS}") == ""
        box.sh("echo more >> /etc/passwd; touch added; kill -9 $(grep -l 'too ol[d]' /proc/*/cmdline | cut -d/ -f3)")
        # From another helper, while this one watches.
        assert "added" in in_process("diff", "job", 0)
        run.checkpoint()
        run.rewind(0)
    assert box.sh("ls -A; grep -c more /etc/passwd || true") == "0"
    assert box.sh("env | sort") == variables
    assert "agentrewind" not in in_process("diff", "job", 0, 1)
    assert box.sh(OURS) == ""


@pytest.mark.parametrize(
    "options",
    [
        ["--read-only", "--user=1234", "--shm-size=1m"],
        ["--tmpfs=/tmp", "--user=1234", "--cap-drop=ALL"],
        ["--env=PYTHONHOME=/none"],
    ],
    ids=" ".join,
)
def test_a_container_that_is_locked_down(start_container, workspace, options):
    workspace.chmod(0o777)
    box = start_container("-v", f"{workspace}:/work", *options, image=BARE)
    goes_back(box, Container(box.name, ["/work"]))
    with Run.open("job", Container(box.name, ["/work"])) as run:
        assert run.shell("echo $(id -u) $PYTHONHOME $PATH").output.strip() == box.sh("echo $(id -u) $PYTHONHOME $PATH")
    assert box.sh(OURS) == ""


@pytest.mark.parametrize("reached", [lambda box: box.workspace, remote], ids=["container", "remote"])
def test_what_the_image_preloads_is_for_the_agents_commands_alone(start_container, reached):
    library, agent = f"/lib/ld-musl-{platform.machine()}.so.1", Minimal()
    box = start_container(f"--env=LD_PRELOAD={library}", image=BUSYBOX)
    check = f'test "$(env | grep PRELOAD)" = LD_PRELOAD={library}'
    with agent.open("job", reached(box), config={"checks": [check]}) as turn:
        turn.before_model()
        assert turn.finish().status == "passed"


def test_a_container_with_no_programs_at_all(start_container):
    box = start_container("--user=1234", image=BUSYBOX)
    docker("exec", "--user=0", box.name, "sh", "-c", "echo old > kept; mv /bin /hidden")
    with Run.open("job", box.workspace, config={"checks": ["true"]}) as run:
        run.checkpoint()
        # It starts the helper that has the agent's user.
        with pytest.raises(RewindError, match="bash"):
            run.shell("true")
        docker("exec", "--user=0", box.name, "/hidden/busybox", "rm", "kept")
        run.rewind(0)
    assert docker("exec", box.name, "/hidden/busybox", "cat", "kept") == "old"
    assert "agentrewind" not in docker("exec", box.name, "/hidden/busybox", "ls", "-A", "/")


@pytest.mark.parametrize(("image", "uploads"), [(BARE, []), (BUSYBOX, None)], ids=["with uploads", "in variables"])
def test_a_remote_sandbox_goes_back_and_runs_its_checks(start_container, image, uploads):
    box, agent = start_container(image=image), Minimal()
    box.sh("head -c 900000 /dev/urandom > kept")
    before = box.sh("md5sum *")
    with agent.open("job", remote(box, ["/tmp"], uploads), config={"checks": ["test ! -e added"]}) as turn:
        turn.before_model()
        box.sh("rm kept; touch added")
        assert not turn.finish().over
        assert turn.rewind(0) is None
        turn.before_model()
        assert box.sh("md5sum *; ls /tmp") == before
        assert turn.finish().status == "passed"
    assert uploads is None or sum(size > 900_000 for size in uploads) == 2
    box.sh(f"""for try in $(seq 200); do [ -z "$({OURS})" ] && exit; sleep 0.05; done; exit 1""")


def test_an_upload_that_fails_is_done_without(start_container):
    box = start_container(image=BARE)
    place = remote(box)
    place.upload = lambda *_: 1 / 0
    goes_back(box, place)
    box.sh('for try in $(seq 200); do [ -z "$(ls -A /tmp)" ] && exit; sleep 0.05; done; exit 1')


@pytest.mark.parametrize("reached", [lambda box: box.workspace, remote], ids=["container", "remote"])
def test_another_host_is_told_how_to_get_one(start_container, other_host, tmp_path, reached):
    box = start_container(image=BUSYBOX)
    with pytest.raises(RewindError, match=r"no Python 3\.6.*--platform linux/a..64.*pack-python.*`helper_python`"):
        Run.open("job", reached(box))
    in_process("pack-python", "--image", IMAGE)
    goes_back(box, reached(box))


def test_the_config_names_one_and_the_run_remembers_it(start_container, other_host, tmp_path, monkeypatch):
    box = start_container(image=BUSYBOX)
    monkeypatch.chdir(tmp_path)
    assert "helper_python" in in_process("pack-python", "mine")
    with pytest.raises(RewindError, match="File exists"):
        in_process("pack-python", "mine")
    goes_back(box, box.workspace, {"helper_python": "mine"})
    monkeypatch.chdir("/")
    assert "added" in in_process("diff", "job", 1)
    in_process("rewind", "job", 1)
    assert box.sh("ls") == "added\nkept"
    (tmp_path / "mine").rename(tmp_path / "moved")
    fresh = start_container(image=BUSYBOX)
    move("job", fresh.name, config={"helper_python": str(tmp_path / "moved")})
    assert fresh.sh("ls") == "added\nkept"


def test_one_that_cannot_be_used_is_named_with_the_cause(start_container, other_host, tmp_path):
    box = start_container(image=BUSYBOX)
    (tmp_path / "cut").write_bytes(interpreters.own().archive[:-100_000])
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_bytes(b"\x7fELF for another machine")
    (tmp_path / "bin/python").chmod(0o755)
    subprocess.run(["tar", "-czf", "foreign", "bin"], cwd=tmp_path, check=True)
    causes = {"none": "no such file", "cut": "not a whole file", "bin": "not a file", "foreign": "/bin/python"}
    for place in (box.workspace, remote(box)):
        for name, cause in causes.items():
            with pytest.raises(RewindError, match=f"{name}: [^;]*{cause}"):
                Run.open("job", place, config={"helper_python": str(tmp_path / name)})
    assert box.sh(OURS) == ""
    with pytest.raises(RewindError, match="The image has no Python"):
        in_process("pack-python", "--image", BUSYBOX)
    with pytest.raises(RewindError, match="No such image"):
        in_process("pack-python", "--image", "agentrewind-test-none")


def test_another_host_borrows_the_images_python_once_the_agent_has_removed_it(container, other_host):
    container.sh("rm -r /usr/bin/python3* /usr/lib/python3*")
    goes_back(container, container.workspace)


@pytest.mark.parametrize("reached", [lambda box: box.workspace, remote], ids=["container", "remote"])
def test_the_python_that_swe_rex_installs_for_itself_is_found(container, other_host, reached):
    container.sh("mkdir -p /root/python3.11/bin; mv /usr/bin/python3.11 /root/python3.11/bin; rm /usr/bin/python3*")
    with closing(Run.open("job", reached(container))):
        assert container.sh("readlink /proc/$(pgrep -of 'too ol[d]')/exe") == "/root/python3.11/bin/python3.11"
