"""A person rewinds from the command line."""

from tests.script import last, meanwhile, sh


def test_a_live_run_goes_back_at_its_next_step(agent, workspace):
    seen = []

    def ask():
        seen.append(agent.command("rewind", 1, "--lesson", "Not that file."))
        seen.append((workspace / "bad").exists())

    requests = agent.play(sh("touch good"), sh("touch bad"), meanwhile(ask, sh("touch worse")), "Done.")
    assert "at its next step" in seen[0]
    assert seen[1]
    assert [path.name for path in workspace.iterdir()] == ["good"]
    assert requests[3]["messages"][:-1] == requests[1]["messages"]
    assert "Not that file." in last(requests[3])


def test_a_queued_rewind_holds_back_the_finish(agent, workspace):
    requests = agent.play(sh("touch bad"), meanwhile(lambda: agent.command("rewind", 0), "Done."), "Done.")
    assert not (workspace / "bad").exists()
    assert requests[2]["messages"][:-1] == requests[0]["messages"]


def test_a_stopped_run_gets_its_files_now_and_its_context_on_resume(agent, workspace):
    first = agent.play(sh("touch good"), sh("touch bad"), "Done.")
    agent.command("rewind", 1, "--lesson", "Not that file.")
    assert [path.name for path in workspace.iterdir()] == ["good"]
    (workspace / "mine").touch()
    (request,) = agent.play("Done.", say="Try again.")
    *restored, memory, new = request["messages"]
    assert restored == first[1]["messages"]
    assert "Not that file." in memory["content"]
    assert new["content"] == "Try again."
    assert sorted(path.name for path in workspace.iterdir()) == ["good", "mine"]
