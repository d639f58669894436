"""A program that shows directories at other paths, to one command alone, and then becomes that command.

Its arguments are the file that `Namespace.launcher` wrote, and the command. It starts for every probe, with the
Python of a helper, so it imports little and runs on 3.6.
"""

import ctypes
import marshal
import os
import signal
import sys

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_LOCKED_FLAGS = 0x2 | 0x4 | 0x8
"""nosuid, nodev and noexec. Only root may clear them."""


def main(layout: str, command: "list[str]") -> None:
    with open(layout, "rb") as file:
        copy, path, layers, report = marshal.load(file)
    with open(report, "w", errors="replace") as failure:
        try:
            environment, mounts = _environment(), _Mounts()
            for layer in layers:
                mounts.lay(*layer)
            mounts.mount(copy, path, None, _BIND | _RECURSIVE)
            os.chdir(path)
            # Python ignores these, and the command would inherit that.
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            os.execvpe(command[0], command, environment)
        except OSError as error:
            failure.write(str(error))
    sys.exit(1)


def _environment() -> "dict[bytes, bytes]":
    """As it was given, without the locale that Python adds."""
    with open("/proc/self/environ", "rb") as file:
        return dict(each.partition(b"=")[::2] for each in file.read().split(b"\0") if each.find(b"=") > 0)


class _Mounts:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        user, group = os.geteuid(), os.getegid()
        self._is_root = self._libc.unshare(_NEW_MOUNTS) == 0
        if not self._is_root:
            # The user keeps their own id, and loses the rights that this gives when the command starts.
            self._require(self._libc.unshare(_NEW_USERS | _NEW_MOUNTS), "unshare")
            settings = ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")
            for name, text in settings:
                with open("/proc/self/" + name, "w") as file:
                    file.write(text)
        # Otherwise a mount made here could appear for everyone.
        self.mount(b"none", b"/", None, _RECURSIVE | _SLAVE)

    def mount(self, source: bytes, target: bytes, kind: "bytes | None", flags: int, options: bytes = b"") -> None:
        result = self._libc.mount(source, target, kind, ctypes.c_ulong(flags), options or None)
        self._require(result, "mount " + os.fsdecode(target))

    def lay(
        self, sources: "list[bytes]", target: bytes, changes: bytes, hidden: "list[bytes]", is_writable: bool
    ) -> None:
        try:
            self._overlay(sources, target, changes)
        except OSError:
            self.mount(sources[-1], target, None, _BIND | _RECURSIVE)
            hidden, is_writable = [], False
        for path in hidden:
            if os.path.isfile(path):
                os.unlink(path)
            elif os.path.isdir(path) and not os.listdir(path):
                os.rmdir(path)
        if not is_writable:
            self.mount(b"none", target, None, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(target).f_flag & _LOCKED_FLAGS)

    def _overlay(self, sources: "list[bytes]", target: bytes, changes: bytes) -> None:
        # By descriptor, as the options cannot hold every name.
        paths = [changes + b"/upper", changes + b"/work", *sources]
        upper, work, *lower = (b"/proc/self/fd/%d" % os.open(path, os.O_PATH | os.O_DIRECTORY) for path in paths)
        options = b"lowerdir=%s,upperdir=%s,workdir=%s" % (b":".join(lower), upper, work)
        self.mount(b"overlay", target, b"overlay", 0, options if self._is_root else options + b",userxattr")

    def _require(self, result: int, what: str) -> None:
        if result:
            raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
