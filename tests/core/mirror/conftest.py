import os
import shutil

import pytest

from agentrewind import Run
from agentrewind._mirror.bucket import Bucket
from tests.boxes import require
from tests.core.mirror import seaweed
from tests.core.mirror.replicas import Network, Replica, Thread
from tests.core.mirror.support import KEY, VARIABLE, Machine
from tests.listener import Listener


@pytest.fixture(autouse=True)
def own_cloud(monkeypatch):
    """Whatever the user has set, a test can reach only this machine."""
    for name in list(os.environ):
        if (
            name.startswith("AWS_")
            or name.lower().endswith("_proxy")
            or name in ("AGENTREWIND_INSTANCE_ROLE", VARIABLE)
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")


@pytest.fixture(scope="session")
def endpoint(tmp_path_factory):
    require(not shutil.which("weed") and "SeaweedFS's `weed` is not on PATH.")
    with seaweed.serving(tmp_path_factory.mktemp("s3"), "test-key", "test-secret") as address:
        yield address


@pytest.fixture
def key(own_cloud, monkeypatch):
    monkeypatch.setenv(VARIABLE, KEY)


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/mirror"


@pytest.fixture
def there(tmp_path):
    return Machine(tmp_path / "there")


@pytest.fixture
def elsewhere(tmp_path):
    return Machine(tmp_path / "elsewhere")


@pytest.fixture
def job(workspace):
    """A closed run with two checkpoints."""
    with Run.open("job", workspace) as run:
        (workspace / "app.py").write_text("old")
        run.checkpoint(["first"])
        (workspace / "app.py").write_text("new")
        run.checkpoint(["first", "second"])


@pytest.fixture
def warnings(plug_in):
    listener = plug_in(Listener())
    return lambda: [data["message"] for data in listener.of("warning")]


@pytest.fixture
def before(monkeypatch):
    """Has `action` called with the arguments of each request of one kind, before it is made."""

    def intercept(method, action):
        real = getattr(Bucket, method)

        def request(bucket, *args, **options):
            action(*args)
            return real(bucket, *args, **options)

        monkeypatch.setattr(Bucket, method, request)

    return intercept


# Two replicas, `a` and `b`, that take turns at one conversation.


@pytest.fixture
def thread():
    return Thread()


@pytest.fixture
def config(url):
    return {"mirror": url, "replicas": True}


@pytest.fixture
def a(tmp_path, thread, config):
    replica = Replica(tmp_path / "a", thread, config)
    replica.workspace.mkdir(parents=True)
    return replica


@pytest.fixture
def b(tmp_path, thread, config):
    return Replica(tmp_path / "b", thread, config)


@pytest.fixture
def network(monkeypatch, config):
    config["claim_timeout"] = 1
    return Network(monkeypatch)
