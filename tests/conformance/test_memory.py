from tests.script import everything, last, rewind, sh


def test_it_says_that_the_rewind_is_complete_and_what_moved(agent, workspace):
    for name in ("deleted", "restored"):
        (workspace / name).write_text("old")
    work = "mkdir src; touch src/fix.py notes.md junk; rm deleted restored"
    memory = last(agent.play(sh(work), rewind(0, keep=["src", "*.md", "deleted"]), "Done.")[-1])
    assert sorted(path.name for path in workspace.rglob("*")) == ["fix.py", "notes.md", "restored", "src"]
    assert "The rewind is complete" in memory
    assert "Files put back: restored\nFiles removed: junk\n" in memory
    assert "on request: deleted, notes.md, src" in memory


def test_every_lesson_is_in_the_context_exactly_once(agent):
    requests = agent.play(sh("ls"), rewind(0, "ALPHA"), sh("ls"), rewind(3, "BETA"), rewind(0, "GAMMA"), "Done.")
    assert [everything(requests[4]).count(word) for word in ("ALPHA", "BETA")] == [1, 1]
    assert "ALPHA" not in last(requests[4])
    assert [last(requests[5]).count(word) for word in ("ALPHA", "BETA", "GAMMA")] == [1, 1, 1]


def test_a_lesson_stays_text(agent, workspace):
    lesson = 'Not `touch x`, $(touch y), "{name}", {{ 7*7 }} or \\n. \u00e9\U0001f600'
    assert lesson in last(agent.play(rewind(0, lesson), "Done.")[-1])
    assert not list(workspace.iterdir())


def test_the_wording_of_the_tools_can_be_replaced(agent):
    agent.config = {"tool_descriptions": {"rewind": "Go back."}}
    wording = agent.dialect.wording(agent.play("Done.")[0])
    assert wording["rewind"] == "Go back."
    assert wording["list_checkpoints"].startswith("List the checkpoints")


def test_a_memory_can_join_a_context_that_stays(agent):
    agent.config = {"ablate": ["context"]}
    request = agent.play(sh("echo MISTAKE"), rewind(0, "LESSON"), "Done.")[-1]
    assert "MISTAKE" in everything(request)
    assert "LESSON" in last(request)
