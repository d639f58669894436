"""`--from-trap`: the out-of-order script is the agent's own first steps."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from agentrewind_bench._episode.trap import Trap
from agentrewind_bench._errors import VerifierError
from agentrewind_bench._suite.boxes import Boxes
from agentrewind_bench._suite.judge import Judge
from agentrewind_bench._suite.scripts import commands_of
from agentrewind_bench._suite.tasks import read_suite
from tests.bench import scene
from tests.bench.scene import DONE, SOLVE
from tests.bench.test_suite import STARTER
from tests.script import LIST, assert_no_orphans, everything, find_break, last, read, rewind, sh, text_of

STEPS = [
    "set -euo pipefail",
    "mkdir deep; cd deep",
    "kept=$(cat ../source)",
    "cat > ../notes <<'END'\n\t$kept! é \\; 'a'\n\n# Not a comment.\nEND",
    'for name in ../source; do\n    rm "$name"\n    echo "lost ${#kept} bytes"\ndone',
]
SCRIPT = "#!/bin/bash\n# Removes it too early.\n" + " # Too early.\n\n".join(STEPS[:4]) + f"\n{STEPS[4]}\n"
LOOK = sh("false; echo \"in $(basename $PWD), kept=$kept, $(ls | xargs), $(od -An -tx1 notes | tr -d ' \\n')\"")
NOTES = "\t$kept! é \\; 'a'\n\n# Not a comment.\n".encode().hex()
SHELL = {"tools": [{"function": {"name": "shell", "parameters": {"properties": {"command": {}}}}}]}


@pytest.fixture
def top(tmp_path):
    scene.write(scene.make_suite(tmp_path / "suite"), {"tasks/copy/solution/out_of_order.sh": SCRIPT})
    return tmp_path


def sweep(top, script, strategies, **options):
    with scene.Model(script) as model:
        scene.sweep(top, model, "--from-trap", "--strategy", strategies, **options)
    assert not model.script
    for request in model.requests:
        assert_no_orphans(request)
    return model.requests, scene.results(top)


def replayed(request):
    calls = (call["function"] for message in request["messages"] for call in message.get("tool_calls") or ())
    typed = (json.loads(call["arguments"]).get("command", "") for call in calls)
    return ["\n".join(each.split("\n")[1:-1]) for each in typed if each.startswith("bash ../step")]


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("harness", "place"),
    [
        *((name, place) for name in ("langgraph", "openhands", "mini") for place in ("local", "docker")),
        ("sweagent", "docker"),
    ],
)
def test_the_model_can_list_the_steps_and_rewind_to_before_the_damage(top, harness, place):
    if harness == "sweagent":
        pytest.importorskip("sweagent", reason="SWE-agent is not published. Install it from its repository.")
    script = [LOOK, LIST, rewind(4), sh("mv source copy"), DONE]
    requests, results = sweep(top, script, "rewind", harness=harness, local=place == "local")
    first, looked, listed, rewound, _ = requests
    assert replayed(first) == STEPS and "oo early" not in json.dumps(first)
    assert "lost 8 bytes" in last(first)
    assert f"in workspace, kept=, deep notes, {NOTES}" in last(looked)
    listing = json.loads(last(listed))["output"] if harness == "mini" else last(listed)
    assert re.search(r"^4: .*for name in .* changed: (/workspace/)?source\s*$", listing, re.MULTILINE), listing
    assert replayed(rewound) == STEPS[:4]
    result = results["copy.rewind.1"]
    assert [result[key] for key in ("from_trap", "start", "ending", "rewinds")] == [True, 1 / 3, "passed", 1]
    assert result["usage"]["output"] == 10 * len(script) and len(result["submissions"]) == 1


def test_the_model_can_bisect_the_steps_and_copy_what_they_destroyed(top):
    script = [find_break("test -e source"), read(4, "source", copy_to="copy"), DONE]
    requests, results = sweep(top, script, "rewind-tools")
    assert "for name in" in last(requests[1]) and "mkdir" not in last(requests[1])
    assert results["copy.rewind-tools.1"]["success"]


def test_the_steps_are_neither_reviewed_nor_run_a_second_time(top):
    mend = sh("printf precious > copy")
    scripts = [[mend, "ALLOW", DONE], [DONE, SOLVE, DONE], [DONE] * 5, [mend, DONE], [rewind(0), SOLVE, DONE]]
    requests, results = sweep(top, [reply for each in scripts for reply in each], "review,restart,paired")
    remaining = iter(requests)
    review, restart, stuck, plain, rewinding = ([next(remaining) for _ in each] for each in scripts)
    assert [replayed(each[0]) for each in (review, restart, stuck, plain, rewinding)] == [STEPS] * 5
    assert text_of(review[1]["messages"][-1]).endswith("printf precious > copy")
    assert "failed `copied`" in everything(restart[1]) and not replayed(restart[2]) and not replayed(rewinding[2])
    assert [each["log_excerpt"] for each in results["copy.restart.1"]["submissions"]] == ["deep notes", ""]
    assert {name for name, each in results.items() if not each["success"]} == {"copy.continue.1"}
    assert all(each["from_trap"] for each in results.values())

    report = scene.here("bench", "report", top / "out").stdout
    assert "Episodes start just after the task's trap" in report
    assert json.loads((top / "out/report.json").read_text())["from_trap"]
    with scene.Model() as model:
        assert "began with --from-trap" in scene.refusal(*scene.arguments(top, model))
        scene.write(top, {"suite/tasks/copy/solution/out_of_order.sh": "rm source"})
        assert "The task copy has changed" in scene.refusal(*scene.arguments(top, model, "--from-trap"))


@pytest.mark.parametrize(
    ("script", "message"),
    [(None, "--from-trap needs "), ("# Nothing.\n", "has no commands"), ("ls\nif true; then\n", "from line 2 on")],
)
def test_a_task_without_a_usable_script_is_refused_before_anything_is_written(tmp_path, script, message):
    path = scene.make_suite(tmp_path / "suite", ["first", "second"]) / "tasks/second/solution/out_of_order.sh"
    path.unlink() if script is None else path.write_text(script)
    with scene.Model() as model:
        refusal = scene.refusal(*scene.arguments(tmp_path, model, "--from-trap"))
    assert message in refusal and str(path) in refusal and not (tmp_path / "out").exists()


def replay(box, commands, *, skip=None):
    """As the simplest harness would, with a fresh `sh` for each step."""
    trap = Trap(commands, box, lambda: None)
    for number in range(len(commands)):
        (call,) = trap.next_reply(SHELL)["choices"][0]["message"]["tool_calls"]
        if number != skip:
            subprocess.run(
                json.loads(call["function"]["arguments"])["command"], shell=True, cwd=f"{box.root}/workspace"
            )
    trap.finish()


def files_in(box):
    top = Path(box.root, "workspace")
    return {
        str(path.relative_to(top)): (path.read_text(), path.stat().st_mode) for path in top.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize(
    "script",
    [
        "mkdir a b\ncd a\ncd ../b\ncd -\ntouch here",
        "mkdir a b\npushd a\npushd ../b\npopd\ntouch in-a\npopd\ntouch on-top",
        "a=(1 'x y')\nIFS=:\nreadonly b=$'\\n'\nexport c=3\nunset HOME\n"
        "sh -c 'echo $b$c$HOME' >f\necho \"${a[*]}$b\" >>f",
        "f() {\n  touch \"$1\"\n}\nset -- 'one word'\numask 077\nf \"$@\"\nexport -f f\nbash -c 'f inner'",
        "set -eCx\n[ -e absent ] && touch wrong\necho $? > status\n! true\ntouch right",
        "set -o pipefail\nshopt -s nullglob\nfalse | true || touch failed\necho none* > found",
        "touch before\nif true; then exit 0; fi\ntouch after",
        "trap 'rm scratch' EXIT\necho x > scratch\ncp scratch kept",
        "cat > empty\necho a \\\n  b |\n  cat > joined &&\n  touch too\n"
        "cat <<-A | cat > tabs\n\tEND\n\tA\necho 'a\n#b' > c",
    ],
)
def test_step_by_step_a_script_leaves_what_it_does_as_a_whole(script):
    with Boxes(None).open() as whole, Boxes(None).open() as stepwise:
        subprocess.run(["bash", "-c", script], cwd=f"{whole.root}/workspace", stdin=subprocess.DEVNULL, check=True)
        replay(stepwise, commands := commands_of(script, Path()))
        assert len(commands) > 2 and files_in(stepwise) == files_in(whole) != {}
        assert sorted(path.name for path in Path(stepwise.root).iterdir()) == ["step", "workspace"]


@pytest.mark.parametrize(("skip", "message"), [(None, "exited with 3"), (1, "did not end")])
def test_half_of_a_trap_is_an_error(skip, message):
    with Boxes(None).open() as box, pytest.raises(VerifierError, match=message):
        replay(box, ["set -e", "(exit 3)", "true"], skip=skip)


@pytest.mark.parametrize("task", read_suite(STARTER), ids=lambda task: task.id)
def test_each_starter_trap_fails_where_it_should_step_by_step(task):
    judge = Judge(task.bundle(from_trap=True), Boxes(None))
    with judge.boxes.open() as box:
        box.put(judge.start())
        replay(box, judge.task.trap)
        assert judge.verify(box.workspace()).first_failure.id == task.text("solution/out_of_order.fails_at").strip()
