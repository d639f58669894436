"""Against SeaweedFS."""

import shutil
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agentrewind import RewindError, Run
from agentrewind._mirror import access, bucket, heads
from agentrewind_langgraph._agent import commands
from tests.command import agentrewind
from tests.core.mirror import seaweed
from tests.core.mirror.support import eventually, noise, push
from tests.oracle import listing
from tests.script import ScriptedModel, last, meanwhile, rewind, sh

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture
def url(endpoint, key, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    return f"s3://{seaweed.BUCKET}/{tmp_path.name}"


@pytest.fixture
def refusing(endpoint, url, monkeypatch):
    """Puts a proxy before the server. Gives a list of (method, part of the path, status), each used once."""
    refusals = []

    class Proxy(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if due := next((each for each in refusals if each[0] == self.command and each[1] in self.path), None):
                refusals.remove(due)
                status, body = due[2], b"<Error><Code>SlowDown</Code></Error>"
                headers = [("Content-Length", len(body))]
            else:
                with closing(HTTPConnection(endpoint.removeprefix("http://"))) as server:
                    server.request(self.command, self.path, body, dict(self.headers))
                    response = server.getresponse()
                    status, body = response.status, response.read()
                    headers = [each for each in response.getheaders() if each[0] != "Transfer-Encoding"]
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = answer

    monkeypatch.setattr(bucket, "_PAUSES", [0] * len(bucket._PAUSES))
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        yield refusals
        proxy.shutdown()


def checkpoints_in(url):
    chain = heads.Chain(access.open_bucket(bucket.parse(url), "job")).read()
    return chain.head.tips.get("checkpoint", [0])[0] if chain else 0


def steps(request):
    return [message for message in request["messages"] if message["role"] in ("assistant", "tool")]


def test_a_killed_agent_goes_on_elsewhere_and_rewinds_to_before_the_move(
    workspace, store, tmp_path, url, there, elsewhere, monkeypatch
):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (tmp_path / "config.yaml").write_text(f"mirror: {url}\nchecks: [test -e done]\n")
    (workspace / "data").write_text("precious")
    seen = {}
    with ScriptedModel() as model:
        model.script += [
            sh("echo plan > notes"),
            meanwhile(lambda: seen.update(then=listing(workspace)), sh("rm data")),
            meanwhile(lambda: eventually(lambda: checkpoints_in(url) == 3), sh("touch half; kill -9 $PPID")),
        ]
        options = ["--workspace", workspace, "--model", "m", "--base-url", model.url, "--name", "job"]
        assert agentrewind("run", "Go.", *options, "--config", tmp_path / "config.yaml", check=False).returncode == -9
        shutil.rmtree(store)
        shutil.rmtree(workspace)

        said = agentrewind("pull", "job", url, "--workspace", there.workspace, "--store", there.store).stdout
        assert f"model endpoint: {model.url}" in said
        assert "check: test -e done" in said
        assert set(listing(there.workspace)) == {".", "notes"}

        model.script += [
            rewind(1, "The data is needed."),
            meanwhile(lambda: seen.update(now=listing(there.workspace)), sh("touch done")),
            "Done.",
        ]
        # In this process, which saves importing LangChain once more.
        commands.run(resume="job", base_url=model.url, store=there.store)
    assert steps(model.requests[3]) == steps(model.requests[2])
    assert steps(model.requests[4]) == steps(model.requests[1])
    assert "The data is needed." in last(model.requests[4])
    assert seen["now"] == seen["then"]
    assert not workspace.exists()
    there.push(url)
    elsewhere.pull(url)
    assert listing(elsewhere.workspace) == listing(there.workspace)


def test_the_server_lets_one_of_two_racing_writers_win(job, workspace, url, there, elsewhere, before):
    push(url)
    there.pull(url)
    for run, directory in ((there.open(), there.workspace), (Run.open("job", workspace), workspace)):
        with run:
            noise(directory / "large", 2 << 20)
            run.checkpoint()
    rivals = [there]
    before("create", lambda key, _: key.startswith("heads-2/") and rivals and rivals.pop().push(url))
    with pytest.raises(RewindError, match="Another copy of job has pushed"):
        push(url)
    elsewhere.pull(url)
    assert listing(elsewhere.workspace) == listing(there.workspace)


def test_a_busy_server_is_asked_again(job, workspace, url, there, refusing):
    refusing += [("PUT", part, 409) for part in ("/id/", "/probe", "/packs/", "/heads-2/")] * 2
    # More than obstore tries by itself.
    refusing += [("PUT", "/packs/", 503), ("GET", "/packs/", 503)] * 5
    push(url)
    there.pull(url)
    assert listing(there.workspace) == listing(workspace)
    assert not refusing


def test_a_write_that_never_gets_through_is_an_outage_and_the_next_push_makes_up_for_it(job, url, there, refusing):
    refusing += [("PUT", "/packs/", 409)] * 100
    with pytest.raises(RewindError, match="another write is under way"):
        push(url)
    refusing.clear()
    push(url)
    assert there.pull(url)["checkpoints"] == 2


def test_refusals_are_explained_without_the_keys(job, url, there, monkeypatch):
    with pytest.raises(RewindError, match="no run called job"):
        there.pull(url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(RewindError, match="the server answers SignatureDoesNotMatch") as refusal:
        push(url)
    assert "hunter2" not in str(refusal.value)
