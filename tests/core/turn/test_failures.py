import shutil

import pytest

from tests.gauge import Gauge
from tests.script import everything, last, meanwhile, rewind, sh


def test_a_plugins_part_goes_back_too(agent, plug_in):
    gauge = plug_in(Gauge())
    requests = agent.play(meanwhile(lambda: gauge.turn(5), sh("ls")), rewind(0), "Done.")
    assert gauge.value == 0
    assert "The state of `gauge` is back as it was then." in last(requests[-1])


def test_a_failed_checkpoint_warns_and_the_agent_goes_on(agent, workspace, plug_in, caplog):
    gauge = plug_in(Gauge())
    requests = agent.play(
        meanwhile(lambda: gauge.turn(0, "capture"), sh("touch x")),
        meanwhile(lambda: gauge.turn(0), sh("touch y")),
        rewind(0),
        "Done.",
    )
    assert "No checkpoint was saved for this step" in caplog.text
    assert "the gauge is stuck" in last(requests[1])
    assert everything(requests[2]).count("No checkpoint was saved") == 1
    assert not (workspace / "x").exists()
    assert requests[3]["messages"][:-1] == requests[0]["messages"]


def test_a_rewind_is_refused_when_the_store_has_lost_data(agent, workspace, store):
    (workspace / "data").mkdir()
    (workspace / "data/rows").write_text("rows")

    def lose_packs():
        shutil.rmtree(store / "packs")
        (store / "packs").mkdir()

    requests = agent.play(sh("rm -r data; touch x"), meanwhile(lose_packs, rewind(0)), "Done.")
    assert "The rewind failed" in last(requests[2])
    assert (workspace / "x").exists()


@pytest.mark.parametrize("step", ["check", "restore"])
def test_when_the_environment_cannot_go_back_the_context_stays(agent, workspace, plug_in, step):
    gauge = plug_in(Gauge())
    requests = agent.play(sh("touch x"), meanwhile(lambda: gauge.turn(5, step), rewind(0)), "Done.")
    assert (workspace / "x").exists()
    assert requests[2]["messages"][: len(requests[1]["messages"])] == requests[1]["messages"]
    assert "The rewind failed" in last(requests[2])
    assert "the gauge is stuck" in last(requests[2])
