"""The release's mirror can be pulled, and pushed to again."""

import pytest

from agentrewind import Run
from tests.command import agentrewind
from tests.oracle import listing
from tests.release.fixtures import GROUP
from tests.release.reports import checkpoints, lessons, narrowed, report
from tests.release.scenes import CONTEXTS, LESSON, MESSAGE, Scene, files
from tests.script import rewind, sh

pytestmark = GROUP


@pytest.fixture
def pull(old, tmp_path, monkeypatch):
    """Brings a scene to a new store and directory, and makes that store the default one."""

    def pull(original, machine):
        scene = Scene(tmp_path / machine, original.harness, tmp_path / machine / "store")
        scene.name = original.name
        (scene.top / "state").mkdir(parents=True)
        monkeypatch.setenv("AGENTREWIND_STORE", str(scene.store))
        agentrewind("pull", scene.name, old.mirror_url, "--workspace", scene.workspace)
        return scene

    return pull


def mirrored_files(old):
    return {(name, item) for name, item in listing(old.mirror).items() if item.kind == "file"}


def test_a_pulled_run_has_every_checkpoint_and_its_exclusions(old, pull):
    original, before = old.scenes["plain"], listing(old.mirror)
    pulled = pull(original, "other")
    assert files(pulled.workspace) == original.saved[1]
    assert listing(old.mirror) == before
    (pulled.workspace / "cache").mkdir()
    with Run.open("plain", pulled.workspace) as run:
        for (number, saved), context in zip(original.saved.items(), [*CONTEXTS, None], strict=True):
            back = run.rewind(number)
            assert (files(pulled.workspace), back.context, back.memory.count(LESSON)) == (saved, context, 1)
    assert (pulled.workspace / "cache").exists()


@pytest.mark.parametrize("where", ["pulled", "original"])
def test_a_run_goes_on_and_is_pushed_to_the_same_mirror(old, release, present, pull, where):
    original, written = old.scenes["rewound-command"], mirrored_files(old)
    shown = checkpoints(original.name, original.saved, lambda *words: release.agentrewind(*words, store=old.store))
    scene = pull(original, "second") if where == "pulled" else original
    assert files(scene.workspace) == original.saved[max(original.saved)]

    script = [sh("echo mode=$MODE."), rewind(0, "The second."), rewind(1, "One too many."), sh("touch later"), "Done."]
    first, second, back, *_ = scene.play(present, *script, say="More.")
    last = original.asked[max(original.asked)]
    assert first[: len(last)] == last
    assert "mode=good." in second[-1][1]
    assert back[:-1] == original.asked[0]
    assert [str(each).count(text) for each in (first, back) for text in (LESSON, MESSAGE)] == [1, 1, 1, 1]

    agentrewind("push", scene.name, old.mirror_url)
    assert written < mirrored_files(old)
    pushed = report("log", scene.name)
    assert lessons(scene.name) == [LESSON, "The second."]

    again = pull(original, "third")
    assert files(again.workspace) == files(scene.workspace)
    assert (again.workspace / "later").exists()
    assert report("log", again.name)["rewinds"] == pushed["rewinds"]
    assert narrowed(checkpoints(again.name, original.saved), shown) == shown
    with Run.open(again.name, again.workspace) as run:
        for number, saved in original.saved.items():
            run.rewind(number)
            assert files(again.workspace) == saved, number
