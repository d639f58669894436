import random
from types import SimpleNamespace

from rich.cells import cell_len

from agentrewind import Run
from agentrewind._cli.common import open_history
from agentrewind._run.history import History
from agentrewind._view import layout, terminal
from tests.core.view.runs import agent, data, story


def drawn(columns=None, **options):
    with open_history("job", None) as history:
        return list(terminal.draw(history, columns, **options))


def made_up(parents, head):
    history = object.__new__(History)
    history.checkpoints = [SimpleNamespace(id=number, parent=parent) for number, parent in enumerate(parents)]
    history.rewinds, history.effects, history.run = [], [], SimpleNamespace(state=SimpleNamespace(head=head))
    return history


def test_attempts_branch_off_where_they_started_in_the_terminal_and_the_page_alike(workspace):
    with Run.open("job", workspace) as run:
        run.checkpoint()
        run.checkpoint()
        run.rewind(1)
        run.checkpoint()
        run.rewind(0)
        run.checkpoint()
        run.rewind(0)
    assert [line[:8].rstrip() for line in drawn() if "<-" not in line] == [
        "*      0",
        "├─x    1",
        "│ ├─x  2",
        "│ x    3",
        "│ x    4",
        "╰─x    5",
        "  x    6",
    ]
    assert [row["lane"] for row in data().run["rows"]] == [0, 1, 2, 1, 1, 1, 1]
    assert "".join(drawn(ascii_only=True)).isascii()


def test_effects_lessons_and_checks_are_drawn_where_they_happened(workspace):
    story(workspace)
    lines = drawn()
    assert "outside effect, still stands: shell(git push origin main)" in lines[4]
    assert lines[6].endswith("<- the agent rewound to 1: The second line was not the cause.")
    assert "1/2" in lines[8] and "2/2" in lines[10]


def test_an_earlier_conversation_is_a_tree_of_its_own_and_is_not_abandoned(workspace):
    with agent(workspace) as toy:
        toy.call("ls")
        toy.rewind(0, "no")
    with agent(workspace, "Another task."):
        pass
    starts = [line[:6].split() for line in drawn() if line and "<-" not in line]
    assert starts == [["Conver"], ["o", "0"], ["├─x", "1"], ["│", "x", "2"], ["o", "3"], ["Conver"], ["*", "4"]]
    assert data().new(4) == [("user", "Another task.")]


def test_no_text_can_pose_as_a_row_even_by_wrapping(workspace):
    fake = "\n*  9  [bold]fake[/bold]\u2028\r\x1b[2J" + " " * 30 + "界" * 60
    with Run.open("job", workspace) as run:
        run.checkpoint(label=fake)
        (workspace / fake.replace("/", "")).touch()
        run.rewind(0, lesson=fake)
    assert len(drawn()) == 3 and "[bold]fake[/bold]" in drawn()[0]
    wrapped = drawn(50)
    assert all(cell_len(line) <= 50 and line.isprintable() for line in wrapped)
    assert [line[:6].split() for line in wrapped if line[:6].strip("│ ")] == [["*", "0"], ["╰─x", "1"]]


def test_any_tree_lists_each_checkpoint_once_below_its_parent():
    choose = random.Random(0)
    for _ in range(200):
        parents = [None, *(choose.randrange(max(0, number - 4), number) for number in range(1, 40))]
        history = made_up(parents, choose.randrange(40))
        (rows,) = layout.arrange(history)
        assert sorted(row.record.id for row in rows) == list(range(40))
        assert [row.record for row in rows if not row.abandoned] == history.lineage(history.head)
        latest = {}
        for row in rows:
            assert latest.get(row.lane - row.forks) == row.record.parent
            latest[row.lane] = row.record.id


def test_rewinding_further_back_each_time_does_not_widen_the_tree_without_end():
    parents = [None, *range(1_500), *reversed(range(1_500))]
    (rows,) = layout.arrange(made_up(parents, len(parents) - 1))
    assert max(row.lane for row in rows) <= 4
