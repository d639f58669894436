import random
import shutil

from agentrewind import Run


def stored(store):
    return sum(path.stat().st_size for path in [*store.glob("packs/*"), *store.glob("catalog.sqlite*")])


def test_a_growing_context_costs_linear_space(workspace, store):
    generator, messages, sizes = random.Random(0), [], [0]
    for _ in range(3):
        with Run.open("job", workspace) as run:
            for _ in range(150):
                messages.append({"role": "tool", "content": generator.randbytes(500).hex()})
                run.checkpoint(messages)
        sizes.append(stored(store))
    # Stored whole each time, the last third would cost five times the first.
    assert sizes[3] - sizes[2] < 1.5 * sizes[1]
    assert sizes[3] < 8_000 * len(messages)
    with Run.open("job", workspace) as run:
        assert run.rewind(299).context == messages[:300]


def test_a_second_run_on_the_same_tree_or_a_copy_stores_almost_nothing(workspace, store, tmp_path):
    generator = random.Random(0)
    for number in range(100):
        (workspace / str(number)).write_bytes(generator.randbytes(20_000))
    (workspace / "large").write_bytes(generator.randbytes(3_000_000))
    copy = shutil.copytree(workspace, tmp_path / "copy", copy_function=shutil.copy)
    sizes = []
    for name, place in (("first", workspace), ("second", workspace), ("third", copy)):
        with Run.open(name, place) as run:
            run.checkpoint()
        sizes.append(stored(store))
    assert sizes[0] > 5_000_000 and sizes[2] - sizes[0] < 30_000


def test_a_full_pack_is_followed_by_another_in_the_same_checkpoint(workspace, store, monkeypatch):
    monkeypatch.setattr("agentrewind._store.packs.FULL", 10_000)
    contents = {str(number): random.Random(number).randbytes(6_000) for number in range(100)}
    for name, content in contents.items():
        (workspace / name).write_bytes(content)
    with Run.open("job", workspace) as run:
        run.checkpoint()
        shutil.rmtree(workspace)
        run.rewind(0)
    assert {path.name: path.read_bytes() for path in workspace.iterdir()} == contents
    assert len(list(store.glob("packs/*"))) >= 50
