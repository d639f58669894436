"""A real container behind deepagents' sandbox protocol, with the limits of a hosted one."""

import subprocess

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

# Modal refuses a command above 64 KiB, and deepagents' own backend cuts output at 100,000 bytes.
MOST_COMMAND, MOST_OUTPUT = 65_536, 100_000


class Hosted(BaseSandbox):
    def __init__(self, box, seconds=60, user="root"):
        self.box, self.seconds, self.user = box, seconds, user
        self.calls = []
        """The method and the argument of each round trip."""

    @property
    def id(self):
        return self.box.name

    def execute(self, command, *, timeout=None):
        self.calls.append(("execute", command))
        if len(command.encode()) > MOST_COMMAND:
            raise ValueError("The command is too long.")
        done = self._exec("timeout", str(timeout or self.seconds), "bash", "-c", command, user=self.user)
        output = (done.stdout + done.stderr).decode(errors="replace").strip()
        return ExecuteResponse(output[:MOST_OUTPUT], done.returncode, len(output) > MOST_OUTPUT)

    def upload_files(self, files):
        self.calls.append(("upload", [path for path, _ in files]))
        done = [(path, self._exec("sh", "-c", 'cat >"$0"', path, input=data)) for path, data in files]
        return [FileUploadResponse(path, "permission_denied" if each.returncode else None) for path, each in done]

    def download_files(self, paths):
        self.calls.append(("download", paths))
        done = [(path, self._exec("cat", path)) for path in paths]
        return [
            FileDownloadResponse(path, None, "file_not_found")
            if each.returncode
            else FileDownloadResponse(path, each.stdout)
            for path, each in done
        ]

    def _exec(self, *command, user="root", input=b""):
        options = ["--interactive", f"--user={user}", f"--workdir={self.box.directory}"]
        return subprocess.run(["docker", "exec", *options, self.box.name, *command], input=input, capture_output=True)
