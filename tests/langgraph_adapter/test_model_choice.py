"""Which endpoint is asked, and where a key may go."""

import json
import sys

import pytest

from agentrewind import RewindError
from agentrewind.adapter import Turn, saved_run
from agentrewind.endpoints import KEY_VARIABLES
from agentrewind_langgraph._agent.job import HARNESS, Job, Options
from agentrewind_langgraph._agent.providers import PROVIDERS, Earlier, choose
from tests.core.mirror.support import Machine, push
from tests.minimal.harness import Minimal
from tests.script import Failure, sh

MINE, OTHER = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"
OWN = object()


@pytest.fixture
def keys(monkeypatch):
    for name in KEY_VARIABLES:
        monkeypatch.setenv(name, f"X-Extra: secret-{name}" if "HEADERS" in name else f"secret-{name}")


def ran(provider, name="m", url=None, pulled=False):
    return Earlier(provider, name, url or PROVIDERS[provider].own_url, pulled)


@pytest.mark.parametrize(
    ("options", "variables", "earlier", "expected"),
    [
        (("openai:gpt-6", None, None), {}, None, ("openai", "gpt-6", OWN)),
        (("openai_chat:gpt-4.1", None, None), {}, None, ("openai_chat", "gpt-4.1", OWN)),
        (("google-genai:gemini-3", None, None), {}, None, ("google_genai", "gemini-3", OWN)),
        ((" ollama:qwen3:8b ", None, None), {}, None, ("ollama", "qwen3:8b", OWN)),
        (("o3", None, None), {}, None, ("openai", "o3", OWN)),
        (("ft:gpt-4.1:org::1", None, None), {}, None, ("openai", "ft:gpt-4.1:org::1", OWN)),
        (("claude-x", None, None), {}, None, ("anthropic", "claude-x", OWN)),
        (("qwen3:8b", None, MINE), {}, None, ("openai_chat", "qwen3:8b", MINE)),
        (("deepseek:7b", None, MINE), {}, None, ("openai_chat", "deepseek:7b", MINE)),
        (("anthropic:x", None, None), {"OPENAI_BASE_URL": MINE}, None, ("openai_chat", "anthropic:x", MINE)),
        (("qwen3:8b", "ollama", MINE), {}, None, ("ollama", "qwen3:8b", MINE)),
        (("anthropic:x", "anthropic", None), {"OPENAI_BASE_URL": MINE}, None, ("anthropic", "x", OWN)),
        (("m", "openai", None), {"OPENAI_BASE_URL": MINE}, None, ("openai", "m", MINE)),
        (("anthropic:x", None, None), {"ANTHROPIC_BASE_URL": MINE}, None, ("anthropic", "x", MINE)),
        (("ollama:m", None, None), {"OLLAMA_HOST": "0.0.0.0"}, None, ("ollama", "m", "http://0.0.0.0:11434")),
        (("ollama:m", None, None), {"OLLAMA_HOST": "[::1]:9"}, None, ("ollama", "m", "http://[::1]:9")),
        ((None, None, None), {"OPENAI_BASE_URL": OTHER}, ran("anthropic", url=MINE), ("anthropic", "m", MINE)),
        ((None, None, OTHER), {}, ran("anthropic", url=MINE), ("anthropic", "m", OTHER)),
        (("qwen3:8b", None, MINE), {}, ran("anthropic"), ("openai_chat", "qwen3:8b", MINE)),
        (("qwen3:8b", None, MINE), {}, ran("anthropic", url=OTHER), ("openai_chat", "qwen3:8b", MINE)),
        (("ollama:m", None, None), {"OLLAMA_HOST": ":9"}, None, ("ollama", "m", "http://127.0.0.1:9")),
        (("a:b", None, None), {}, ran("openai_chat", url=MINE), ("openai_chat", "a:b", MINE)),
        (("deepseek-r1:8b", None, None), {}, ran("ollama"), ("ollama", "deepseek-r1:8b", OWN)),
        (("anthropic:x", None, None), {}, ran("openai"), ("anthropic", "x", OWN)),
        (("x", "anthropic", None), {}, ran("openai_chat", url=MINE), ("anthropic", "x", OWN)),
        ((None, None, None), {}, ran("anthropic", pulled=True), ("anthropic", "m", OWN)),
        ((None, None, None), {"OPENAI_BASE_URL": MINE}, ran("openai", url=OTHER, pulled=True), ("openai", "m", MINE)),
    ],
)
def test_the_options_choose(keys, monkeypatch, options, variables, earlier, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    model, (provider, name, url) = choose(*options, earlier), expected
    url = PROVIDERS[provider].own_url if url is OWN else url
    assert (model.provider.name, model.name, model.url) == (provider, name, url)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("qwen3:8b", None, None), "no provider qwen3. Choose from openai, .*--base-url"),
        (("m", "nope", MINE), "no provider nope"),
        (("anthropic:", None, None), "Name the model after"),
        (("anthropic:x", None, None), "ANTHROPIC_API_KEY is not set"),
        (("gemini-3", None, None), "GOOGLE_API_KEY is not set"),
    ],
)
def test_a_mistake_is_named(options, said):
    with pytest.raises(RewindError, match=said):
        choose(*options, None)


@pytest.mark.parametrize("name", ["anthropic", "google_genai", "deepseek", "ollama"])
def test_a_missing_package_gives_the_line_that_installs_it(monkeypatch, name):
    monkeypatch.setitem(sys.modules, f"langchain_{name}", None)
    with pytest.raises(RewindError, match=f"pip install 'langchain-{name.replace('_', '-')}[<>=,.0-9]+'$"):
        choose(f"{name}:m", None, None, None)


def test_a_run_that_names_no_provider_is_on_chat_completions(keys, workspace):
    details = {"model": "gpt-4.1", "base_url": PROVIDERS["openai"].own_url}
    harness = Minimal()
    harness.name = HARNESS
    Turn.open("job", workspace, harness, details=details).close()
    job = Job.resumed("job", Options())
    assert (job.model.provider.name, job.model.name) == ("openai_chat", "gpt-4.1")


@pytest.mark.parametrize("job", ["chat"], indirect=True)
def test_no_key_reaches_a_command(job, keys, workspace, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("services: [{start: 'env > service; sleep 600', ready: 'test -s service'}]")
    job.start(sh("env > shell"), "Done.", check=["env > check"], config=config)
    for name in ("shell", "check", "service"):
        assert "PATH=" in (workspace / name).read_text() and "secret-" not in (workspace / name).read_text()


def test_only_its_own_key_reaches_a_provider(job, keys):
    own = PROVIDERS[job.options["provider"] or "openai_chat"].key_variables[0]
    job.model.key = f"secret-{own}"
    job.start("Done.")
    sent = json.dumps(job.model.headers)
    assert {name for name in KEY_VARIABLES if f"secret-{name}" in sent} <= {
        own,
        own.replace("API_KEY", "CUSTOM_HEADERS"),
    }
    assert "secret-" not in json.dumps(saved_run("job").details)


def test_a_refused_key_is_named_and_never_shown(job, keys):
    own = PROVIDERS[job.options["provider"] or "openai_chat"].key_variables[0]
    with pytest.raises(RewindError, match=r"Not \[the key\]"):
        job.start(Failure(403, f"Not secret-{own}"))
    job.model.key = "another"
    with pytest.raises(RewindError, match=f"{own} was refused"):
        job.resume()


@pytest.mark.parametrize("job", ["chat", "anthropic"], indirect=True)
def test_a_pulled_runs_endpoint_is_used_only_when_given_again(job, keys, tmp_path):
    job.start("Done.")
    push(url := (tmp_path / "mirror").as_uri())
    (there := Machine(tmp_path / "there")).pull(url)
    with there.open() as run:
        run.fork(0, tmp_path / "copy", name="copy")
    for name in ("job", "copy"):
        for options in ({}, {"model": "other"}, {"provider": job.options["provider"] or "openai"}):
            with pytest.raises(RewindError, match=f"names the endpoint {job.model.url}.*--base-url"):
                job.resume(name=name, task="More.", store=there.store, **options)
    assert len(job.model.headers) == 1
    job.resume("Done.", task="More.", store=there.store, base_url=job.model.url)
    job.resume("Done.", task="More.", store=there.store)
    job.assert_accepted()
