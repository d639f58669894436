"""Runs scripts on a remote machine, and moves bytes: in variables and output, or in files if the harness can."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress

from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.rules import scratch_name
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._text import clip

# In variables, which other users cannot read as they can arguments. Linux takes 128 KB in one.
_VARIABLES = ("A", "B", "C", "D")
_PER_VARIABLE = 120_000
IN_VARIABLES = "".join(f"${name}" for name in _VARIABLES)
# A harness that can download has a provider, which may cap both. Modal refuses a command of 64 KiB.
_CAPPED_VARIABLES, _CAPPED_OUTPUT = 60_000, 90_000
_MOST_BESIDE_UPLOADS = 30_000
"""Where nothing is known of the caps."""
_MOST_OUTPUT = 8 << 20

_MAKE_DIRECTORY = """for top in {}; do mkdir -m 700 "$top/$NAME" 2>/dev/null && printf %s "$top/$NAME" && exit; done
echo 'It has no /tmp that can be written.' >&2; exit 1"""


class Transfer:
    """An upload or a download that fails is done without from then on."""

    def __init__(self, remote: Remote) -> None:
        self._execute, self._upload, self._download = remote.execute, remote.upload, remote.download
        self._most_in_variables = _CAPPED_VARIABLES if remote.download else _PER_VARIABLE * len(_VARIABLES)
        self._most_without_upload = _CAPPED_VARIABLES if remote.download else _MOST_BESIDE_UPLOADS
        self.most_output = _CAPPED_OUTPUT if remote.download else _MOST_OUTPUT

    @property
    def can_download(self) -> bool:
        return self._download is not None

    def new_spool(self) -> str:
        """A path for a directory of files in transit, or nothing. Not in /dev/shm, which `docker cp` cannot reach."""
        return f"/tmp/{scratch_name()}" if self._upload or self._download else ""

    def run(self, script: str, variables: Mapping[str, str] | None) -> str:
        try:
            return self._execute(script, variables)
        except Exception as error:
            raise RewindError(f"Cannot run a command in the sandbox: {clip(str(error) or repr(error), 200)}") from error

    def pieces(self, data: bytes) -> list[str]:
        """In base64, each for the variables of one command."""
        text, most = b64encode(data).decode(), self._most_in_variables
        return [text[start : start + most] for start in range(0, len(text), most)]

    def is_worth_uploading(self, data: bytes) -> bool:
        return self._upload is not None and len(data) > self._most_without_upload // 4 * 3

    def upload(self, data: bytes, path: str) -> bool:
        if self._upload:
            with suppress(Exception):
                self._upload(data, path)
                return True
        self.stop_uploading()
        return False

    def stop_uploading(self) -> None:
        self._upload = None

    def download(self, path: str) -> bytes | None:
        if self._download:
            with suppress(Exception):
                return self._download(path)
        self._download = None
        return None

    def stored(self, data: bytes) -> str:
        """The path of a file with this in base64, alone in a private directory."""
        if self._upload:
            with suppress(RewindError):
                directory = self._private_directory("/tmp")
                if self.upload(b64encode(data), f"{directory}/data"):
                    return f"{directory}/data"
                self.remove(directory)
        directory = self._private_directory("/dev/shm /tmp")
        try:
            for piece in self.pieces(data):
                self.run(f'printf %s "{IN_VARIABLES}" >>"$AT/data"', in_variables(piece) | {"AT": directory})
        except BaseException:
            self.remove(directory)
            raise
        return f"{directory}/data"

    def remove(self, directory: str) -> None:
        with suppress(RewindError):
            self.run('rm -rf "$AT"', {"AT": directory})

    def _private_directory(self, tops: str) -> str:
        return self.run(_MAKE_DIRECTORY.format(tops), {"NAME": scratch_name()})


def in_variables(text: str) -> dict[str, str]:
    return {name: text[n * _PER_VARIABLE : (n + 1) * _PER_VARIABLE] for n, name in enumerate(_VARIABLES)}
