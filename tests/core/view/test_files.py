import json

from agentrewind import Run
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import Trees
from agentrewind._view import diffs
from tests.core.view.runs import damage, data, rendered


def change(workspace, *versions):
    with Run.open("job", workspace) as run:
        for files in versions:
            for name, content in files.items():
                (path := workspace / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
            run.checkpoint()


def numbered(count, word="line"):
    return "".join(f"{word} {number}\n" for number in range(count))


def test_a_patch_has_the_right_line_numbers_deep_in_a_file(workspace):
    change(workspace, {"a": numbered(9_000)}, {"a": numbered(9_000).replace("line 5000\n", "edited\n")})
    file = data().files(1)["a"]
    lines = file["patch"].split("\n")
    assert (lines[:2], lines[4:6]) == (["@@ -4998 +4998 @@", " line 4997"], ["-line 5000", "+edited"])
    assert (file["status"], file["added"], file["removed"], len(lines)) == ("modified", 1, 1, 9)


def test_binary_large_and_tangled_files_and_gits_data_are_summarized(workspace):
    tangled = numbered(20_000).replace("0\n", "0!\n")
    after = {"image": b"\0\1", "large": "x" * 2_000_000, "long": numbered(5_000), "wide": "y" * 100_000}
    change(workspace, {"tangled": numbered(20_000)}, after | {"tangled": tangled, ".git/a": "1", ".git/b/c": "2"})
    notes = {path: " ".join(file["notes"]) for path, file in data().files(1).items()}
    assert notes == {
        "image": "Binary file. 2 B.",
        "large": "Large file. 2.0 MB.",
        "long": "4,601 more lines. `agentrewind diff` prints them.",
        "wide": "1 more line. `agentrewind diff` prints it.",
        "tangled": "Too many differences to show. 208.9 KB → 210.9 KB.",
        ".git/": "2 files added. `agentrewind diff` shows them if you name this path.",
    }


def test_bulk_leaves_room_for_a_deep_edit(workspace):
    bulk = {f"node_modules/{number}.js": "x" for number in range(150)}
    change(workspace, {"src/a/b/app.js": "old\n"}, bulk | {"src/a/b/app.js": "new\n"})
    files = data().files(1)
    assert list(files) == ["src/a/b/app.js", "node_modules/"] and files["src/a/b/app.js"]["patch"].endswith("+new")
    assert files["node_modules/"]["status"] == "folded" and "150 files added" in files["node_modules/"]["notes"][0]


def test_modes_links_and_kinds_are_told(workspace):
    change(workspace, {"script": "x", "swapped": "x"})
    (workspace / "script").chmod(0o700)
    (workspace / "swapped").unlink()
    (workspace / "swapped").mkdir()
    (workspace / "link").symlink_to("script")
    change(workspace, {})
    files = data().files(1)
    assert files["script"]["notes"][0].endswith("→ 700.") and "patch" not in files["script"]
    assert files["swapped/"]["notes"] == ["Was a file, is a directory."]
    assert files["link"]["notes"] == ["Symbolic link."] and files["link"]["patch"].endswith("+script")


def test_the_diffs_keep_to_their_budget_and_the_last_step_still_has_its_own(workspace, monkeypatch):
    monkeypatch.setattr(diffs, "BUDGET", 40_000)
    floods = [{f"{number}": numbered(75, f"step {step}") for number in range(100)} for step in range(5)]
    change(workspace, {}, *floods, {"last": "small\n"})
    page = data()
    assert len(json.dumps([row["files"] for row in page.checkpoints], separators=(",", ":"))) < 40_000
    assert page.checkpoints[5]["files"]["count"] == 100 and page.files(6)["last"]["patch"].endswith("+small")


def test_damage_is_told_in_the_place_concerned(workspace, store):
    change(workspace, {}, {"lost": "one", "whole": "two"}, {"folder/a": "three"})

    def entry(number, path):
        def find(history):
            objects = history.store.objects
            return Trees(objects).lookup(Snapshot.load(objects, history.checkpoints[number].files).workspace, path).ref

        return find

    damage(store, entry(1, b"lost"))
    damage(store, entry(2, b"folder"))
    page = data()
    assert "damaged" in page.files(1)["lost"]["damage"] and page.files(1)["whole"]["patch"].endswith("+two")
    assert "damaged" in page.checkpoints[2]["files"]["damage"]
    assert "may not be masked" in rendered()


def test_a_container_that_has_gone_is_not_needed(container):
    with Run.open("job", container.workspace) as run:
        run.checkpoint()
        container.sh("echo more >> /etc/debian_version; echo hello > new")
        run.checkpoint()
    container.remove()
    files = data().files(1)
    assert files["new"]["patch"].endswith("+hello")
    assert "only in the container's image" in files["/etc/debian_version"]["notes"][0]
