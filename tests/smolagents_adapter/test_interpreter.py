"""What only a CodeAgent has."""

import gc
import tracemalloc

import pytest
from smolagents import CodeAgent, PythonExecutor, ToolCallingAgent, tool

from agentrewind import RewindError
from agentrewind_smolagents import _copies, _interpreter, rewindable
from tests.command import in_process
from tests.script import last, rewind
from tests.smolagents_adapter.agents import build, client, code


@pytest.fixture
def kind():
    return "code"


def answer(expression):
    return code(f"final_answer({expression})")


@pytest.mark.parametrize(
    ("before", "mistake", "expression", "expected"),
    [
        ("a = [1]; b = {'a': a}", "a.append(2); b = None", "[a, b['a'] is a]", [[1], True]),
        ("a = [1]\ndef f(): return a", "a.append(2)\ndef f(): return 0", "[f(), f() is a]", [[1], True]),
        ("import math as m", "import re as m", "m.floor(1.5)", 1),
        (
            "class C:\n  n = [1]\n  def get(self): return self.v\nc = C(); c.v = 1",
            "C.n.append(2); C.later = 1; c.v = 2",
            "[C.n, hasattr(C, 'later'), c.get(), isinstance(c, C)]",
            [[1], False, 1, True],
        ),
        (
            "a = [1]\ndef make():\n  own = [1]\n  return lambda: [a, own]\nf = [make()]",
            "a.append(2); f[0]()[1].append(2)",
            "f[0]()",
            [[1], [1]],
        ),
    ],
    ids=["aliases", "functions", "imports", "classes", "closures"],
)
def test_the_interpreter_goes_back(make, script, before, mistake, expression, expected):
    requests = script(code(before), code(mistake), rewind(1), answer(expression))
    assert make().run("Work.") == expected
    assert "Error" not in last(requests[1]) + last(requests[2])
    assert "variables" not in last(requests[3])


def test_later_names_are_gone_and_come_back_with_their_attempt(make, script):
    requests = script(
        code("later = 1\ndef helper(): return 2"),
        rewind(0),
        code("later"),
        code("helper()"),
        rewind(1),
        answer("later + helper()"),
    )
    assert make().run("Work.") == 3
    assert "`later` is not defined" in last(requests[3])
    assert "'helper' is not among" in last(requests[4])


def test_what_cannot_be_copied_is_named_and_left_alone(make, script, monkeypatch):
    monkeypatch.setattr(_copies, "LARGEST_VARIABLE", 1_000)
    dropped = []

    class Scratch:
        def __del__(self):
            dropped.append(self)

    class OneWay:
        def __reduce__(self):
            return int, ("not a number",)

    given = {"stream": (n for n in range(9)), "scratch": Scratch(), "one_way": OneWay()}
    requests = script(code("big = 'x' * 2000; n = 1"), code("n = next(stream)"), rewind(1), answer("[n, next(stream)]"))
    assert make().run("Work.", additional_args=given) == [1, 1]
    assert "could not be copied, and have not gone back: big, one_way, scratch, stream" in last(requests[3])
    assert not dropped


def test_additional_args_go_back_but_those_of_a_later_turn_stay(make, script):
    agent = make()
    script(code("rows.append(2)"), "Done.")
    agent.run("Work.", additional_args={"rows": [1], "limit": 1})
    requests = script(rewind(0), answer("[rows, limit]"), answer("rows"))
    assert agent.run("More.", reset=False, additional_args={"limit": 2}) == [[1], 2]
    assert "passed in by the user, and have not gone back: limit" in last(requests[1])
    assert agent.run("Again.", reset=False) == [1]


def test_variables_follow_a_persons_rewind_between_turns(make, script):
    agent = make()
    script(code("n = 1"), code("n = 2"), "Done.")
    agent.run("Work.")
    in_process("rewind", agent.rewind_run, 1)
    script(answer("n"))
    assert agent.run("Again.", reset=False) == 1


def test_a_new_process_says_what_is_gone(make, script):
    first = make()
    script(code("n = 1\ndef f(): pass"), "Done.")
    first.run("Work.", additional_args={"rows": [1]})
    requests = script(code("n = 2"), rewind(1), code("n"), answer("rows"))
    assert make(resume=first.rewind_run).run("Go on.", additional_args={"rows": [5]}) == [5]
    for request in (requests[0], requests[2]):
        assert "These variables and functions are gone: f, n" in last(request)
    assert "`n` is not defined" in last(requests[3])


def test_memory_is_bounded_and_an_unchanged_value_is_held_once(make, script, monkeypatch):
    monkeypatch.setattr(_interpreter, "ALL_COPIES", 7_000_000)
    agent = make(max_steps=40)
    script(code("big = 'x' * 2_000_000; n = 0"), *(code(f"n = {n}") for n in range(1, 6)), rewind(1), answer("n"))
    assert agent.run("Work.") == 0
    requests = script(*(code(f"big = '{n}' * 2_000_000; n = {n}") for n in range(10)), rewind(1, "B"), "Done.")
    tracemalloc.start()
    try:
        agent.run("More.", reset=False)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 12_000_000
    finally:
        tracemalloc.stop()
    assert "are gone: big, n" in last(requests[-1])
    assert "n" not in agent.python_executor.state


def test_answers_reach_the_model_once_and_arguments_go_by_position(make, script, workspace):
    requests = script(
        code("shell('touch kept junk'); list_checkpoints(); 1 / 0"),
        code("print(list_checkpoints())"),
        code("rewind(0, 'No.', [], 'extra'); final_answer('unreached')"),
        code("rewind(0, 'No.', ['kept']); shell('touch late ../ran')"),
        "Done.",
    )
    assert make().run("Work.") == "Done."
    assert [last(each).count("You are at checkpoint") for each in requests[1:3]] == [1, 1]
    assert "There is no argument `3`" in last(requests[3])
    assert [path.name for path in workspace.iterdir()] == ["kept"]
    assert (workspace.parent / "ran").exists()


def test_code_past_its_time_limit_has_ended_before_the_checkpoint(make, script, workspace):
    requests = script(code("shell('sleep 0.3'); shell('touch late')"), code("shell('rm late')"), rewind(1), "Done.")
    make(executor_kwargs={"timeout_seconds": 0.1}).run("Work.")
    assert "exceeded the maximum execution time" in last(requests[1])
    assert (workspace / "late").exists()


def test_the_answer_of_a_search_that_passes_the_time_limit_is_shown(make, script):
    requests = script(
        code("shell('touch bad')"), code("print(find_break('sleep 0.4; echo TRIED; test ! -e bad'))"), "Done."
    )
    make({"tools": "all"}, executor_kwargs={"timeout_seconds": 0.5}).run("Work.")
    assert "TRIED\n" in last(requests[2])


def test_an_answer_after_giving_up_is_not_given(make, script):
    script(code("give_up('No way.'); final_answer('It works.')"))
    assert "No way." in make({"tools": "all", "checks": ["true"]}).run("Work.")


def test_a_step_that_is_cut_short_is_taken_back(make, script, workspace):
    @tool
    def press_ctrl_c() -> str:
        """Interrupts."""
        raise KeyboardInterrupt

    agent = make(tools=[press_ctrl_c])
    before = script(code("n = 1"), code("n = 2; shell('touch half'); press_ctrl_c()"))
    with pytest.raises(KeyboardInterrupt):
        agent.run("Work.")
    after = script(answer("n"))
    assert agent.run("", reset=False) == 1
    assert after[0]["messages"] == before[1]["messages"]
    assert not (workspace / "half").exists()


def test_a_managed_agents_variables_go_back(make, script, model, workspace):
    helper = build("code", model.url, workspace, name="helper", description="Helps.")
    script(code("helper('Set n.')"), code("n = 1; final_answer('Set.')"), rewind(0), "Done.")
    make(managed_agents=[helper]).run("Work.")
    assert "n" not in helper.python_executor.state


def test_another_executor_is_refused_even_in_a_managed_agent(model, workspace):
    class Elsewhere(PythonExecutor):
        send_tools = send_variables = __call__ = None

    remote = CodeAgent([], client(model.url), executor=Elsewhere(), name="remote", description="Far away.")
    for agent in (remote, ToolCallingAgent([], client(model.url), managed_agents=[remote])):
        with pytest.raises(RewindError, match=r'executor Elsewhere\. Use executor_type="local"'):
            rewindable(agent, workspace)
