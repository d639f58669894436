"""A real S3 server on loopback."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

BUCKET = "runs"
_PORTS = [f"{server}.port{kind}" for server in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@contextmanager
def serving(directory, key, secret):
    """Gives the endpoint, once the bucket takes writes."""
    identity = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    options = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": directory, "master.telemetry": "false"}
    options |= {"s3": "true", "s3.config": "s3.json", "s3.port.iceberg": 0}
    options |= {"s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock"}
    options |= {"master.volumeSizeLimitMB": 64, "volume.max": 32, "volume.minFreeSpace": "1MiB"}
    options |= {"master.raftHashicorp": "true", "master.electionTimeout": "500ms"}
    command = ["weed", f"-logdir={directory}", "server", *(f"-{name}={value}" for name, value in options.items())]
    endpoint, log = f"http://127.0.0.1:{ports['s3.port']}", directory / "output"
    client = S3Store(
        BUCKET,
        config={"endpoint": endpoint, "access_key_id": key, "secret_access_key": secret},
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    with log.open("w") as output, subprocess.Popen(command, cwd=directory, stdout=output, stderr=output) as server:
        try:
            while not _accepts(client):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield endpoint
        finally:
            server.kill()
            # No option moves these into the scratch directory.
            for name, port in ports.items():
                Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


def _accepts(client):
    """An administrator's first write makes the bucket."""
    try:
        client.put("ready", b"yes")
    except (BaseError, OSError):
        return False
    return True


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
