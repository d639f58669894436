from pathlib import Path

import pytest

from tests import warm
from tests.openhands_adapter import agents
from tests.openhands_adapter.chat import SDK_IMPORTS, output, terminal, typed
from tests.oracle import listing
from tests.script import everything, last, meanwhile, rewind, unmerged


@pytest.mark.parametrize("instant", ["between two files", "conversation moved", "next checkpoint saved"])
def test_a_kill_in_mid_rewind_resumes_aligned(start, model, workspace, tmp_path, instant):
    then = []
    model.script[:] = [
        typed("MODE=good; echo good | tee first second third"),
        meanwhile(lambda: then.append(listing(workspace)), typed("MODE=bad; echo RUINED | tee first second third")),
        rewind(1, "Leave them alone."),
    ]
    doomed, saved = Path(__file__).with_name("doomed.py"), tmp_path / "saved"
    done = warm.run(SDK_IMPORTS, doomed, model.url, workspace, saved, instant)
    assert done.returncode == -9, done.stdout + done.stderr
    before = unmerged(model.requests[1])
    torn = {path.read_text() for path in workspace.glob("[fst]*")} == {"good\n", "RUINED\n"}
    assert torn == (instant == "between two files")

    chat = start(terminal(), persistence_dir=saved, conversation_id=agents.ID)
    requests = chat.play(typed("echo $MODE"), "Done.", say=None)
    assert listing(workspace) == then[0]
    assert requests[0]["messages"][:-1] == before["messages"]
    assert "Leave them alone." in last(requests[0])
    assert "RUINED" not in everything(requests[1])
    assert output(requests[1]) == "good"
