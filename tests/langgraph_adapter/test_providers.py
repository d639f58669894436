"""What each provider needs back, across everything that can happen to a run."""

import json
import os
from importlib.metadata import version

import pytest
import typer
from packaging.version import Version

from agentrewind import Run
from tests.core.mirror.support import Machine, push
from tests.langgraph_adapter.providers import MODELS
from tests.script import LIST, rewind, sh

CACHING = [wire for wire in MODELS if wire not in ("ollama", "mistral")]


def is_old_gemini_client():
    return Version(version("langchain-google-genai")) < Version("4.3.7")


def test_reasoning_survives_a_step_and_a_rewind(job, workspace):
    job.start(sh("touch good"), [sh("touch bad"), LIST], rewind(1, "LESSON", keep=["none"]), sh("ls"), "Done.")
    job.assert_accepted()
    assert os.listdir(workspace) == ["good"]
    assert job.reasoning(2) == job.issued(0, 1)
    assert job.reasoning(4) == job.issued(0, 3)
    assert job.issued(0) or job.model.wire in ("chat", "mistral")
    before, after = job.model.conversations[1], job.model.conversations[3]
    assert after[: len(before)] == before and "LESSON" in after[-1].text


def test_reasoning_survives_a_resume(job):
    with pytest.raises(typer.Exit):
        job.start(sh("ls"), max_steps=1)
    job.resume(sh("pwd"), "Done.")
    job.resume("Done again.", task="And more.")
    job.assert_accepted()
    assert job.reasoning() == job.issued(0, 1, 2)


def test_reasoning_survives_a_fork(job, workspace, tmp_path):
    job.start(sh("touch first"), sh("touch second"), "Done.")
    with Run.open("job", workspace) as run:
        run.fork(1, tmp_path / "copy", name="copy", lesson="LESSON")
    job.resume(sh("touch other"), "Done.", name="copy")
    job.assert_accepted()
    assert job.reasoning() == job.issued(0, 3)
    assert sorted(os.listdir(tmp_path / "copy")) == ["first", "other"]


def test_reasoning_survives_a_pull_and_the_new_place_is_told_once_at_the_end(job, tmp_path):
    with pytest.raises(typer.Exit):
        job.start(sh("ls"), rewind(1, "LESSON"), sh("touch a"), max_steps=3)
    job.assert_accepted()
    issued, sent = job.issued(0, 2), job.model.conversations[-1]
    push(url := (tmp_path / "mirror").as_uri())
    (there := Machine(tmp_path / "there")).pull(url)

    job.serve(job.model.wire)
    job.resume(sh("touch b"), rewind(0, "OTHER"), "Done.", store=there.store, base_url=job.model.url)
    job.assert_accepted()
    first, second, _ = job.model.conversations
    assert first[: len(sent)] == sent and second[: len(first)] == first
    assert f"The workspace is now {there.workspace}" in job.told(0)
    assert [job.everything(n).count("The workspace is now") for n in range(3)] == [1, 1, 1]
    assert job.reasoning(1) == issued + job.issued(0)
    assert not os.listdir(there.workspace)


@pytest.mark.parametrize("job", CACHING, indirect=True)
def test_every_step_and_a_rewind_hit_the_cache_and_the_tokens_are_shown(job):
    many = [sh(f"echo {number}") for number in range(15)]
    output = job.start(sh("seq 200"), many, many, sh("ls"), rewind(1), "Done.")
    job.assert_accepted()
    spent = job.model.spent
    for request, repeats in [(1, 0), (2, 1), (3, 2), (4, 3), (5, 1)]:
        assert spent[request].cached >= spent[repeats].input - 1
    given, cached, written = map(sum, zip(*spent, strict=True))
    assert output.splitlines()[-1] == f"Tokens: {given - cached:,} input, {cached:,} cached input, {written:,} output."


def test_a_failed_run_resumes_with_no_new_task(job):
    with pytest.raises(typer.Exit):
        job.start(*["Done."] * 5, check=["test -e done"])
    job.resume(sh("touch done"), "Done.")
    job.assert_accepted()


@pytest.mark.parametrize("wire", ["responses", "anthropic", "gemini", "deepseek", "chat"])
@pytest.mark.parametrize("job", ["responses", "anthropic", "gemini", "deepseek", "gemini-chat"], indirect=True)
def test_a_run_goes_on_with_another_provider(job, wire):
    job.start(sh("echo MARK"), "Done.")
    before = job.model.wire
    job.serve(wire)
    job.resume(sh("ls"), "Done.", task="More.", **job.options | {"provider": job.options["provider"] or "openai_chat"})
    assert (job.model.refusals, job.model.script) == ([], [])
    assert "MARK" in job.everything()
    assert bool(job.reasoning(0)) == (wire == before)


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("job", ["chat"], indirect=True)
def test_another_provider_takes_over_in_the_middle_of_a_turn(job, wire):
    with pytest.raises(typer.Exit):
        job.start(sh("echo MARK"), max_steps=1)
    job.serve(wire)
    job.resume(sh("ls"), sh("pwd"), "Done.", **job.options | {"provider": job.options["provider"] or "openai_chat"})
    # Older clients for Gemini mangle their stand-in for a signature, which costs one request.
    is_mangled = wire == "gemini" and job.model.refusals == ["Corrupted thought signature."] and is_old_gemini_client()
    assert len(job.model.refusals) == (is_mangled or wire in ("gemini-chat", "mistral"))
    assert "MARK" in job.everything() and job.reasoning()[-2:] == job.issued(0, 1)


def test_each_optional_argument_keeps_its_type(job):
    def types(value):
        if isinstance(value, dict | list):
            yield from [value["type"].lower()] if isinstance(value, dict) and "type" in value else []
            for inner in value.values() if isinstance(value, dict) else value:
                yield from types(inner)

    job.start("Done.")
    tools, decoder = json.dumps(job.model.requests[0]["tools"]), json.JSONDecoder()
    for name, expected in {"timeout": {"integer"}, "before": {"integer"}, "keep": {"array", "string"}}.items():
        assert set(types(decoder.raw_decode(tools.partition(f'"{name}": ')[2])[0])) - {"null"} == expected


@pytest.mark.parametrize("job", ["anthropic"], indirect=True)
def test_reasoning_that_was_signed_for_other_tools_is_dropped_once(job, tmp_path):
    job.start(sh("ls"), "Done.")
    (tmp_path / "config.yaml").write_text("tool_descriptions: {rewind: Go back.}")
    output = job.resume(sh("pwd"), sh("ls"), "Done.", task="More.", config=tmp_path / "config.yaml")
    assert output.count("without the earlier reasoning") == len(job.model.refusals) == 1
    assert job.reasoning() == job.issued(2, 3)


@pytest.mark.parametrize("job", ["mistral"], indirect=True)
def test_an_order_of_roles_is_learned_from_one_refusal(job):
    job.start(sh("ls"), rewind(1, "LESSON"), sh("ls"), rewind(0, "OTHER"), "Done.")
    assert len(job.model.refusals) == 1
    assert [each.role for each in job.model.conversations[2]][-3:] == ["tool", "assistant", "user"]
    assert [each.role for each in job.model.conversations[4]] == ["system", "user", "assistant", "user"]
