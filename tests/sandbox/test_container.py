"""A whole container, against the real engine."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import tarfile
import uuid
from contextlib import contextmanager

import pytest

from agentrewind import RewindError, Run
from agentrewind._environment.files import restore
from agentrewind._sandbox.docker import sandbox
from agentrewind._sandbox.docker.image import Origin
from agentrewind.docker import Container, move
from tests.boxes import docker, require
from tests.command import agentrewind

INSTALL = r"""
mkdir -p /tmp/deb/DEBIAN /tmp/deb/usr/bin /tmp/wheel/tiny-1.dist-info; cd /tmp
printf 'Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: tiny\n' > deb/DEBIAN/control
printf '#!/bin/sh\nuseradd tiny\n' > deb/DEBIAN/postinst; echo 'echo tiny' > deb/usr/bin/tiny
chmod 755 deb/DEBIAN/postinst deb/usr/bin/tiny; dpkg-deb --build deb tiny.deb; dpkg -i tiny.deb
cd wheel; touch tiny.py tiny-1.dist-info/RECORD
printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' > tiny-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > tiny-1.dist-info/WHEEL
python3 -m zipfile -c ../tiny-1-py3-none-any.whl *; cd /
pip install --no-index --break-system-packages /tmp/tiny-1-py3-none-any.whl; python3 -c 'import tiny'
echo changed >> /etc/debian_version; chown tiny:tiny /etc/issue /var/log; rm /usr/bin/sort /usr/bin/perl
"""
# Docker makes these for each container, so their times differ, and mounts over most.
DOCKERS_OWN = re.compile(r"dev(/|$)|(etc/(hosts|hostname|resolv.conf|mtab)|usr/sbin/docker-init|\.dockerenv)$")
EXACT = {"mtimes": "exact"}


def exported(box):
    """The container's root as Docker itself reads it."""
    items, contents = {}, {}
    box.drop_cached_listings()
    with subprocess.Popen(["docker", "export", box.name], stdout=subprocess.PIPE) as export:
        archive = tarfile.open(fileobj=export.stdout, mode="r|")  # noqa: SIM115
        for each in archive:
            if each.isreg():
                contents[each.name] = hashlib.sha256(archive.extractfile(each).read()).hexdigest()
            items[each.name] = (each.type, each.mode, each.uid, each.gid, each.mtime, each.linkname)
            # Whether an image's hard links show as such depends on what the storage driver has cached.
            if each.islnk():
                items[each.name], contents[each.name] = items[each.linkname], contents[each.linkname]
    assert len(items) > 5_000
    return {name: (*item, contents.get(name)) for name, item in items.items() if not DOCKERS_OWN.match(name)}


def differences(one, other):
    return {
        name: (one.get(name), other.get(name)) for name in one.keys() | other.keys() if one.get(name) != other.get(name)
    }


def store_size(store):
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file() and path.name != "reserve")


@contextmanager
def image_of(box):
    name = f"agentrewind-test:{uuid.uuid4().hex[:12]}"
    docker("commit", box.name, name)
    try:
        yield name
    finally:
        docker("rmi", "--force", name)


def test_packages_system_files_and_owners_go_back_in_place(container):
    before, pid = exported(container), docker("inspect", "--format={{.State.Pid}}", container.name)
    with Run.open("job", container.workspace, config=EXACT) as run:
        run.checkpoint()
        container.sh(INSTALL)
        after = exported(container)
        memory = run.rewind(0).memory
        assert differences(exported(container), before) == {}
        run.rewind(1)
        assert differences(exported(container), after) == {}
    assert "/etc/debian_version" in memory
    assert docker("inspect", "--format={{.State.Pid}}", container.name) == pid
    assert "are whole" in agentrewind("verify").stdout
    assert not docker("ps", "--all", "--quiet", f"--filter=name=agentrewind-scratch-{os.getpid()}-")


def second_rewind(box, damage):
    with Run.open("job", box.workspace) as run:
        run.checkpoint()
        box.sh(damage)
        run.rewind(0)
        return run.rewind(0).memory


def test_files_that_came_back_from_the_image_are_not_changes(container):
    assert "\nFiles " not in second_rewind(container, INSTALL.replace(" /usr/bin/perl", ""))


def test_nor_is_a_hard_link_that_came_back_from_the_image(container):
    assert "\nFiles " not in second_rewind(container, "rm /usr/bin/perl")


def test_a_write_to_one_name_of_a_hard_link_of_the_image_is_exact_under_every_name(container):
    listing = "sha256sum /usr/bin/perl /usr/bin/perl5.*"
    before = container.sh(listing)
    with Run.open("job", container.workspace) as run:
        run.checkpoint()
        after = container.sh(f"echo more >> /usr/bin/perl; {listing}")
        run.rewind(0)
        assert container.sh(listing) == before
        run.undo()
        assert container.sh(listing) == after != before


def test_the_first_checkpoint_stores_only_what_the_image_lacks_and_leaves_no_trace(container, store):
    # The same size and mtime hide this edit from `docker diff`.
    container.sh("cp -p /etc/issue /work/issue; tr a-z A-Z < /work/issue > /etc/issue; touch -r /work/issue /etc/issue")
    changes = docker("diff", container.name)
    with Run.open("job", container.workspace) as run:
        assert run.checkpoint().uncaptured == ()
    assert sorted(docker("diff", container.name).splitlines()) == sorted(changes.splitlines())
    assert store_size(store) < 0.05 * int(docker("inspect", "--format={{.Size}}", "agentrewind-test"))
    container.sh("rm /etc/issue")
    agentrewind("rewind", "job", 0)
    assert container.sh("cat /etc/issue").startswith("DEBIAN")


def test_many_deleted_files_come_back_from_the_image_after_a_restart_and_a_gc(container):
    listing = "cd /usr/share; find doc perl5 -type f -print0 | sort -z | xargs -0 sha256sum"
    before = container.sh(listing)
    agentrewind("checkpoint", "job", "--container", container.name)
    docker("restart", "--time=0", container.name)
    container.sh("rm -r /usr/share/doc /usr/share/perl5; echo more >> /etc/issue")
    agentrewind("gc")
    changed = json.loads(agentrewind("diff", "job", 0, "--json").stdout)
    assert all(each["path"].startswith(("usr/share/doc", "usr/share/perl5", "etc/issue")) for each in changed)
    agentrewind("rewind", "job", 0)
    container.drop_cached_listings()
    assert container.sh(listing) == before
    assert json.loads(agentrewind("diff", "job", 0, "--json").stdout) == []


@pytest.mark.parametrize("pages_kept", [1, 2, 3, 4])
def test_no_file_is_lost_when_the_kernel_has_evicted_the_end_of_a_listing(container, pages_kept):
    """On fuse-overlayfs before 1.16, the next listing then lacks a name for about one in three of these."""
    large = ["/usr/bin", "/usr/share/doc/git/RelNotes", "/usr/share/man/man1", "/var/lib/dpkg/info"]
    evict = f"""
import os
for directory in {large}:
    print(*(os.path.join(directory, name) for name in os.listdir(directory)))
    os.posix_fadvise(os.open(directory, os.O_RDONLY), {pages_kept * 4096}, 0, os.POSIX_FADV_DONTNEED)
"""
    with Run.open("job", Container(container.name, large)) as run:
        paths = docker("exec", container.name, "python3", "-BIS", "-c", evict).split()
        run.checkpoint()
        container.drop_cached_listings()
        memory = run.rewind(0).memory
    assert len(paths) > 1_000
    assert container.sh(f"for path in {shlex.join(paths)}; do test -e $path -o -L $path || echo $path; done") == ""
    assert "\nFiles " not in memory


@pytest.mark.parametrize("ask_docker", [False, True])
def test_a_directory_of_the_image_that_was_moved_is_saved_at_its_new_path(container, store, monkeypatch, ask_docker):
    if ask_docker:
        # As on btrfs or zfs, where a directory moves without its files being copied.
        monkeypatch.setattr(sandbox, "Origin", lambda *facts: Origin(*facts[:-1], False))
    before = container.sh("mv /etc/apt /moved; cat /moved/apt.conf.d/*")
    with Run.open("job", container.workspace) as run:
        run.checkpoint()
        container.sh("rm -r /moved")
        run.rewind(0)
    assert container.sh("cat /moved/apt.conf.d/*") == before
    assert store_size(store) < 20e6


def test_diff_shows_an_edit_of_an_image_file_after_the_container_has_gone(container):
    agentrewind("checkpoint", "job", "--container", container.name)
    container.sh("echo more >> /etc/debian_version")
    agentrewind("checkpoint", "job")
    container.remove()
    assert "\n 12." in (patch := agentrewind("diff", "job", 0, 1).stdout)
    assert patch.endswith("+more\n")


def test_only_the_given_paths_and_the_working_directory_are_covered(container):
    with Run.open("job", Container(container.name, ["/var/lib"], protect=["/var/lib/server"])) as run:
        run.checkpoint()
        container.sh("touch /var/lib/x /work/x /var/x /var/library /etc/x /var/lib/server")
        with pytest.raises(RewindError, match="outside the workspace"):
            run.rewind(0, keep=["../etc/x"])
        run.rewind(0)
    left = container.sh("ls -d /var/lib/x /work/x /var/x /var/library /etc/x /var/lib/server 2>/dev/null || true")
    assert left.split() == ["/etc/x", "/var/lib/server", "/var/library", "/var/x"]


def test_workdir_is_where_commands_start_and_is_covered_in_place_of_the_containers(container):
    with Run.open("job", Container(container.name, ["/var/lib"], workdir="/srv")) as run:
        run.checkpoint()
        assert run.shell("touch x /work/x; pwd").output == "/srv\n"
        run.rewind(0)
    assert container.sh("find /srv /work -type f") == "/work/x"


def test_mounts_are_covered_when_listed_or_worked_in_and_the_rest_are_named(start_container, workspace, caplog):
    mounts = ["-v", f"{workspace}:/work", "-v", "/listed", "-v", "/other one", "-v", "/work/cache", "--tmpfs", "/run"]
    box = start_container(*mounts)
    paths = ["/work/x", "/listed/x", "/other one/x", "/work/cache/x", "/run/x", "/dev/shm/x"]
    with Run.open("job", Container(box.name, ["/", "/listed"])) as run:
        assert [each.split(" (")[0] for each in run.checkpoint().uncaptured] == ["/other one", "/run", "/work/cache"]
        with pytest.raises(RewindError, match="The run job"):
            Run.open("on-the-host", workspace)
        box.sh("echo '# mine' >> /etc/hosts; touch " + " ".join(map(repr, paths)))
        run.rewind(0)
    assert [path for path in paths if box.sh(f"test -e {path!r} && echo yes || true")] == paths[2:]
    assert box.sh("tail -1 /etc/hosts") == "# mine"
    assert "/other one (a mount that is not in `paths`)" in caplog.text


def test_a_mounted_directory_that_holds_the_store_is_refused(start_container, tmp_path):
    with pytest.raises(RewindError, match="overlaps the workspace"):
        Run.open("job", start_container("-v", f"{tmp_path}:/work").workspace)


def test_a_container_that_runs_as_another_user_is_covered_whole(start_container):
    box = start_container("--user=nobody")
    with Run.open("job", box.workspace) as run:
        run.checkpoint()
        docker("exec", "--user=0", box.name, "rm", "/etc/shadow")
        box.sh("touch /tmp/x")
        run.rewind(0)
    assert box.sh("stat -c '%U:%G %a' /etc/shadow; ls /tmp") == "root:shadow 640"


@pytest.mark.parametrize("reopen", [False, True])
def test_it_goes_on_when_the_agent_removes_python_and_the_shell(container, reopen):
    run = Run.open("job", container.workspace)
    run.checkpoint()
    container.sh("rm -r /usr/bin/python3* /usr/lib/python3* /usr/lib/*/libz.so* /usr/bin/dash")
    if reopen:
        run.close()
        run = Run.open("job", container.workspace)
    with run:
        run.rewind(0)
    assert container.sh("sh -c \"python3 -c 'import zlib; print(1)'\"; ls -A /tmp") == "1"


@pytest.mark.parametrize("reopen", [False, True])
def test_it_goes_on_when_the_agent_replaces_python_with_another_version(start_container, old_pythons, reopen):
    other = old_pythons[1]
    box = start_container("-v", f"{other}:{other}:ro")
    before, run = box.sh("python3 -V"), Run.open("job", box.workspace)
    run.checkpoint()
    box.sh(f"rm -r /usr/bin/python3* /usr/lib/python3*; ln -s {other}/bin/python3 /usr/bin/python3")
    assert box.sh("python3 -V") != before
    if reopen:
        run.close()
        run = Run.open("job", box.workspace)
    with run:
        run.rewind(0)
    assert box.sh("python3 -V") == before


def test_it_goes_on_when_the_agent_kills_the_helper(container):
    with Run.open("job", container.workspace) as run:
        run.checkpoint()
        container.sh("touch a; pkill -9 python3")
        run.checkpoint()
        container.sh("touch b; pkill -9 python3")
        run.rewind(1)
    assert container.sh("ls") == "a"


@pytest.fixture(scope="module")
def old_pythons(tmp_path_factory):
    """Real installations, from pyenv or from AGENTREWIND_TEST_PYTHONS, as directories named for their versions."""
    home = os.environ.get("AGENTREWIND_TEST_PYTHONS") or os.path.expanduser("~/.pyenv/versions")
    versions = os.listdir(home) if os.path.isdir(home) else []
    found = [next((f"{home}/{v}" for v in versions if v.startswith(prefix)), None) for prefix in ("2.7", "3.6")]
    require(None if all(found) else "needs Python 2.7 and 3.6 under pyenv")
    return found


def test_python_3_6_is_enough_and_is_found_behind_an_older_one(start_container, old_pythons):
    older, oldest_supported = old_pythons
    mounts = ["-v", f"{older}:{older}:ro", "-v", f"{oldest_supported}:{oldest_supported}:ro"]
    box = start_container(*mounts, "-e", f"PATH=/first:{older}/bin:{oldest_supported}/bin:/usr/bin")
    box.sh(f"rm /usr/bin/python3*; mkdir /first; ln -s {older}/bin/python /first/python3; echo one > f; ln f g")
    with Run.open("job", box.workspace) as run:
        run.checkpoint()
        assert box.sh("readlink /proc/$(pgrep -of agentrewind.guest)/exe").endswith("python3.6")
        box.sh("rm f /usr/bin/sort; head -c 3000000 /dev/urandom > large")
        run.rewind(0)
    assert box.sh("ls | sort; cat f") == "f\ng\none"


def test_what_cannot_be_reached_gets_a_clear_message(container, tmp_path, monkeypatch):
    docker("kill", container.name)
    with pytest.raises(RewindError, match=f"is not running .* `docker start {container.name}`"):
        Run.open("job", container.workspace)
    with pytest.raises(RewindError, match="There is no container"):
        Run.open("job", Container(f"{container.name}-never-made"))
    with monkeypatch.context() as patch, pytest.raises(RewindError, match="Cannot reach the Docker engine"):
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
        Run.open("job", container.workspace)
    with pytest.raises(RewindError, match="not an absolute path"):
        Container("any", ["etc"])


def test_a_run_moves_to_a_fresh_container_after_the_first_has_died(start_container, workspace):
    first, second = (start_container("-v", f"{workspace}:/work") for _ in range(2))
    at_first = exported(first)
    with Run.open("job", first.workspace, config=EXACT) as run:
        run.checkpoint()
        first.sh(INSTALL)
        expected = exported(first)
        run.checkpoint()
        first.remove()
        with pytest.raises(RewindError, match="agentrewind move"):
            run.checkpoint()
    (workspace / "newer").touch()
    with pytest.raises(RewindError, match="agentrewind move"):
        Run.open("job", second.workspace)
    agentrewind("move", "job", second.name)
    assert (workspace / "newer").exists()
    assert differences(exported(second), expected) == {}
    with Run.open("job", second.workspace) as run:
        run.rewind(0)
    assert differences(exported(second), at_first) == {}


def test_a_move_to_another_image_is_refused(start_container, container):
    agentrewind("checkpoint", "job", "--container", container.name)
    with image_of(container) as image:
        other = start_container(image=image)
        with pytest.raises(RewindError, match="Start one from that image"):
            move("job", other.name)
        other.remove()
    agentrewind("checkpoint", "job")


def test_a_helper_that_was_cut_off_writes_nothing_after_the_rollback(container, monkeypatch):
    send, stalled = restore._Batches.send, []

    def stall(batches, *chunks, **options):
        """As a slow disk would, until Ctrl-C comes."""
        if not stalled and any(each.method == "remove" for each in batches._writes):
            listing = 'for p in /proc/[0-9]*; do case $(readlink $p/exe) in *python*) echo "${p#/proc/}";; esac; done'
            stalled.extend(container.sh(listing).split())
            container.sh(f"kill -STOP {' '.join(stalled)}")
            pipe = batches._writer._channel._pipe
            monkeypatch.setattr(pipe, "receive", interrupt)
        return send(batches, *chunks, **options)

    def interrupt(size):
        raise KeyboardInterrupt

    container.sh("mkdir /w")
    with Run.open("job", Container(container.name, paths=["/w"], workdir="/w")) as run:
        run.checkpoint()
        container.sh("cd /w; touch $(seq 20)")
        monkeypatch.setattr(restore._Batches, "send", stall)
        with pytest.raises(KeyboardInterrupt):
            run.rewind(0)
    for pid in stalled:
        container.sh(f"kill -CONT {pid} || true; while grep -qs '^State:.[RSD]' /proc/{pid}/status; do :; done")
    assert len(container.sh("ls /w").split()) == 20
