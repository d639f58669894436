"""Qwen-Agent's FnCallAgent and the OpenHands CLI, of which the gateway can read no more than of any client."""

import json
from pathlib import Path

import pytest

from tests.command import in_process
from tests.gateway.clients.scene import KEY, Model, Scene, installed, text_of
from tests.script import Call, meanwhile, rewind, sh

pytestmark = pytest.mark.clients

RUIN = "rm -r data; echo RUINED"


class TakingQwensResults(Model):
    """Qwen-Agent puts a result's call in `id`. Its own provider takes that, and OpenAI would not."""

    def _respond(self, method, path, headers, data):
        body = json.loads(data)
        body["messages"] = [each | {"tool_call_id": each["id"]} if "id" in each else each for each in body["messages"]]
        return super()._respond(method, path, headers, json.dumps(body))


@pytest.fixture
def qwen(tmp_path):
    with TakingQwensResults("chat") as model:
        yield Scene(model, tmp_path, {"OPENAI_API_KEY": KEY})


def fn_call_agent(mode):
    return [installed("agents/bin/python"), Path(__file__).with_name("qwen.py"), mode, "Do the task."]


def test_qwen_agent_destroys_an_ignored_file_rewinds_and_finishes(qwen):
    gone = []
    asking = meanwhile(lambda: gone.append(not qwen.data.exists()), rewind(1, "LESSON"))
    requests = qwen.play(
        fn_call_agent("native"), sh("echo v2 > app.py"), sh(RUIN), asking, sh("cat data/*"), "All done."
    )
    assert gone == [True]
    assert (qwen.data.read_text(), (qwen.workspace / "app.py").read_text()) == ("precious\n", "v2\n")
    assert requests[3][:-1] == requests[1]
    assert "RUINED" not in text_of(requests[-1]) and requests[-1][-1].text == "precious\n"
    assert qwen.done.stdout == "All done.\n"


def test_with_its_calls_in_the_prompt_it_gets_checkpoints_and_a_persons_rewind(qwen):
    def typed(command):
        return f"<tool_call>\n{json.dumps({'name': 'shell', 'arguments': {'command': command}})}\n</tool_call>"

    asking = meanwhile(lambda: in_process("rewind", "run", 1, "--lesson", "LESSON"), typed("touch worse"))
    requests = qwen.play(fn_call_agent("prompted"), typed("touch good"), typed(RUIN), asking, typed("ls"), "All done.")
    assert "tools" not in qwen.model.requests[0]
    assert qwen.data.exists() and (qwen.workspace / "good").exists() and not (qwen.workspace / "worse").exists()
    assert requests[3][:-1] == requests[1] and "LESSON" in requests[3][-1].text
    assert "RUINED" not in text_of(requests[-1])
    assert qwen.log()["state"] == "finished"


@pytest.mark.parametrize(("wire", "model"), [("chat", "openai/scripted"), ("anthropic", "anthropic/claude-opus-5-6")])
def test_the_openhands_cli_rewinds_and_its_finish_is_a_submission(tmp_path, wire, model):
    def terminal(command):
        return Call("terminal", {"command": command, "security_risk": "LOW"})

    finish = Call("finish", {"message": "All done."})
    with Model(wire) as scripted:
        scene = Scene(scripted, tmp_path, {"LLM_API_KEY": KEY, "LLM_MODEL": model, "TMUX_TMPDIR": str(tmp_path)})
        scene.options += ["--check", "test -e made"]
        command = [installed("openhands-cli/bin/openhands"), "--headless", "--override-with-envs", "-t", "Do the task."]
        requests = scene.play(command, terminal(RUIN), rewind(0, "LESSON"), finish, terminal("touch made"), finish)
    assert scene.data.read_text() == "precious\n"
    assert "RUINED" not in text_of(requests[-1]) and "LESSON" in text_of(requests[-1])
    assert "The task is not finished" in requests[3][-1].text
    assert "Its checks passed." in scene.done.stderr
    assert scripted.refusals == []
