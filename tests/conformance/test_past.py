"""The tools that the `tools` key adds."""

from tests.conformance.test_checks import CHECKS
from tests.oracle import listing
from tests.script import find_break, give_up, last, meanwhile, read, rewind, sh


def test_only_two_tools_are_offered_by_default(agent, workspace):
    agent.config = {"checks": ["true"]}
    requests = agent.play(sh("touch a"), read(1, "a", copy_to="b"), give_up(), "Done.")
    offered = agent.dialect.wording(requests[0]).keys()
    assert {"list_checkpoints", "rewind"} <= offered
    assert not {"read_checkpoint", "find_break", "give_up"} & offered
    assert not (workspace / "b").exists()
    assert agent.status == "passed"


def test_a_lost_file_is_read_and_copied_and_a_rewind_takes_the_copy_back(agent, workspace):
    agent.config, copies = {"tools": ["rewind", "read_checkpoint"]}, []
    (workspace / "it's lost").write_text("PRECIOUS\n")
    requests = agent.play(
        sh("rm it*"),
        read(0, "it's lost"),
        read(0, "it's lost", copy_to="a copy"),
        meanwhile(lambda: copies.append((workspace / "a copy").read_text()), rewind(1)),
        "Done.",
    )
    assert "list_checkpoints" not in agent.dialect.wording(requests[0])
    assert "PRECIOUS" in last(requests[2])
    assert copies == ["PRECIOUS\n"]
    assert not list(workspace.iterdir())


def test_find_break_names_the_step_and_leaves_the_files(agent, workspace):
    agent.config, before = {"tools": "all"}, []
    (workspace / "app").write_text("sound\n")
    asked = find_break("""touch litter; echo "it is $(cat app)"; grep -q 'sound' app""", timeout=60)
    steps = [sh("touch early"), sh("echo broken > app"), sh("touch late")]
    requests = agent.play(*steps, meanwhile(lambda: before.append(listing(workspace)), asked), sh("ls"), "Done.")
    answer = last(requests[4])
    assert "it is sound" in answer and "it is broken" in answer
    assert "echo broken > app" in answer and "touch late" not in answer
    assert listing(workspace) == before[0]
    assert last(requests[5]).count("late") == 1


def test_giving_up_yields_to_a_queued_rewind_or_fails_the_run_at_its_best(agent, workspace, tmp_path):
    agent.config = {"tools": "all", "checks": CHECKS, "restore_best": True}
    overruled = meanwhile(lambda: agent.command("rewind", 0), give_up())
    ending = give_up("There's no b to be had.")
    if agent.dialect.batches:
        ending = [ending, sh("sleep 0.2; touch ../finished")]
    first = agent.play(sh("touch bad"), overruled, sh("touch a"), "Done.", sh("rm a"), ending)
    assert (agent.status, len(first)) == ("failed", 6)
    assert [path.name for path in workspace.iterdir()] == ["a"]
    assert (tmp_path / "finished").exists() == agent.dialect.batches
    requests = agent.play(sh("touch b"), "Done.", say="Try once more.")
    assert requests[0]["messages"][:-2] == first[4]["messages"]
    assert agent.status == "passed"
