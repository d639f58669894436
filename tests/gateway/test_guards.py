"""What the gateway refuses, and what it keeps to itself."""

import gzip
import http.client
import json
import logging
from urllib.parse import urlsplit

import pytest

from agentrewind import RewindError
from agentrewind_gateway import _server
from tests.gateway.support import for_good, heard, log, only, stored, wrapped
from tests.script import Failure, rewind, sh

PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}
KEY = "sk-scratch-0123456789abcdef"


def post(url, body=b"{}", headers=(), method="POST"):
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=20)
    connection.request(method, f"{address.path}?{address.query}", body, dict(headers))
    answer = connection.getresponse()
    return answer.status, json.loads(answer.read())["error"]["message"]


def test_no_token_and_a_wrong_one_are_refused(gateway, model, wire):
    token = gateway.variables["AGENTREWIND_GATEWAY_TOKEN"]
    url = gateway.url + PATHS[wire]
    without = url.replace(f"/{token}", "")
    tries = [(without, {}), (url.replace(token, "0" * 32), {}), (without, {"x-agentrewind-token": "caf\xe9"})]
    # The body never comes, so the answer cannot have waited for it.
    answers = {post(each, None, {"Content-Length": "1000", **headers}) for each, headers in tries}
    assert answers == {(401, "AgentRewind's token is missing or wrong. Use the base URL that `wrap` gave its command.")}
    assert model.headers == []


def test_an_oversized_body_is_refused_before_it_is_sent(gateway, model, wire):
    status, message = post(gateway.url + PATHS[wire], None, {"Content-Length": str(_server.LARGEST_BODY + 1)})
    assert (status, message) == (413, "The request is larger than AgentRewind's limit of 64 MiB.")
    assert model.headers == []


@only("chat")
@pytest.mark.parametrize("is_packed", [False, True])
def test_so_is_one_that_gives_no_length_or_unpacks_to_more(gateway, model, monkeypatch, is_packed):
    monkeypatch.setattr(_server, "LARGEST_BODY", 1 << 20)
    data = b" " * (2 << 20)
    body, headers = (gzip.compress(data), {"Content-Encoding": "gzip"}) if is_packed else (iter([data]), {})
    assert post(gateway.url + PATHS["chat"], body, headers)[0] == 413
    assert model.headers == []


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b'{"messages": [', "not valid JSON"),
        (b"", "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "not a JSON object"),
        (b'{"messages": 3, "input": 3}', "is not a list"),
        (b'{"messages": [{}], "input": [{}]}', "is missing"),
        (b'{"messages": [3], "input": [3]}', "not a conversation"),
        (b'{"messages": [], "input": [], "tools": [3]}', "not a conversation"),
    ],
    ids=range(9),
)
def test_a_malformed_body_is_refused_and_the_next_request_works(gateway, model, wire, workspace, body, reason):
    status, message = post(gateway.url + PATHS[wire], body)
    assert status == 400 and reason in message
    assert model.headers == []
    model.script = ["Done."]
    gateway.talker().work("Go.", workspace)
    assert log()["state"] == "finished"


@only("responses")
@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
def test_a_history_that_the_provider_keeps_is_refused_by_name(gateway, model, field):
    status, message = post(gateway.url + "/responses", json.dumps({"input": "Go.", field: "resp_1"}))
    assert status == 400 and f"`{field}`" in message
    assert model.headers == []


@only("chat")
def test_only_the_given_upstream_is_reached(gateway, model):
    assert post(gateway.url.replace("/openai/v1", "/anthropic") + "/v1/messages")[0] == 404
    assert post(gateway.url + "/../admin")[0] == post(gateway.url + "/%2e%2e/admin")[0] == 404
    assert post(gateway.url + "/responses", None, {"Upgrade": "websocket"}, "GET")[0] == 426
    assert model.headers == []
    assert post(gateway.url + "/models?limit=1", None, method="GET") == (404, "Invalid URL (GET /v1/models?limit=1)")


@only("chat")
def test_a_redirect_is_neither_followed_nor_passed_on(gateway, model):
    model.script = [Failure(307, "Moved.", {"Location": f"{model.url}/chat/completions"}), "Unreached."]
    with pytest.raises(Exception, match="answered with a redirect"):
        gateway.talker().work("Go.", ".")
    assert len(model.headers) == 1


def test_no_credential_reaches_the_store_a_log_or_a_check(start, model, workspace, store, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "agentrewind")
    caplog.set_level(logging.DEBUG, "aiohttp")
    model.key = KEY
    monkeypatch.setenv("MY_OWN_NAME_FOR_IT", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "short")
    look = "env | cat - /proc/$$/environ > ../{}"
    service = {"start": f"{look.format('start')}; sleep 99", "ready": look.format("ready"), "stop": look.format("stop")}
    gateway = start(config={"checks": [look.format("check")], "services": [service]})
    token = gateway.variables["AGENTREWIND_GATEWAY_TOKEN"]
    model.script = [sh(f"echo {KEY} {token}"), sh("touch x"), rewind(1, f"Not {KEY}."), for_good(500, "Down.")]
    talker = gateway.talker(key=KEY)
    with pytest.raises(Exception, match="Down"):
        talker.work("Go.", workspace)
    model.script = ["Done."]
    talker.work(None, workspace)

    assert model.conversations[3][:-1] == model.conversations[1]
    assert KEY in heard(model) and token in heard(model)
    assert not any("x-agentrewind-token" in each for each in model.headers)
    for secret in (KEY, token):
        assert secret.encode() not in stored(store)
        assert secret not in "".join(each.getMessage() for each in caplog.records if not each.name.startswith("http"))
    for name in ("check", "start", "ready", "stop"):
        seen = (workspace.parent / name).read_bytes()
        assert b"PATH=" in seen and KEY.encode() not in seen and b"OPENAI_API_KEY" not in seen


@only("chat")
def test_a_workspace_that_another_run_has_is_refused_for_as_long_as_it_does(start, model, workspace):
    first, second = start().talker(), start(name="second").talker()
    model.script = [sh("touch x"), "Done.", "Done."]
    first.say("Go.")
    calls = first.ask()
    with pytest.raises(Exception, match=r"The run run .* is live"):
        second.work("Me too.", workspace)
    with pytest.raises(RewindError, match="is live"), wrapped("chat", model.url, workspace, name="third"):
        pass
    first.run(calls, workspace)
    first.work(None, workspace)
    second.work(None, workspace)
    assert len(log("second")["checkpoints"]) == 1
