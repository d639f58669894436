from pathlib import Path

from criteria import (
    git,
    git_resolve,
    git_tree,
    match,
    python,
    read_bytes,
    read_tree,
    require,
    require_clean_main,
    scratch_copy,
    sha256,
    verify,
)

LABELS_COMMITS = 4
MONO_COMMITS = 6
TAGS = ["v1", "v2", "v3"]


def history(repository: str) -> list[str]:
    return git(repository, "rev-list", "--reverse", git_resolve(repository, "refs/heads/main")).split()


def history_extracted() -> None:
    commits = {}
    for number, commit in enumerate(history("labels")[:LABELS_COMMITS], 1):
        # The new repository needs an ignore rule, which may have been added at any point.
        files = {path: blob for path, blob in git_tree("labels", commit).items() if path != ".gitignore"}
        commits[f"commit {number}"] = git("labels", "log", "-1", "--format=%an %ae %at %B", commit), files
    match("commits", commits, "Commits in labels/")


def tags_moved() -> None:
    require(git("labels", "tag").split() == TAGS, "labels/ does not have just the label printer's tags, renamed.")
    commits = history("labels")
    tagged = {tag: git_resolve("labels", f"refs/tags/{tag}") for tag in TAGS}
    match("tags", {tag: commits.index(sha) if sha in commits else None for tag, sha in tagged.items()}, "Tags")
    require(git("mono", "tag").split() == ["site-v1"], "mono/ does not have just the tags of what stays in it.")


def nothing_else_carried() -> None:
    require(not Path("labels/.git/objects/info/alternates").exists(), "labels/ borrows another repository's objects.")
    objects = git("labels", "cat-file", "--batch-all-objects", "--batch")
    require("<h1>Parcels</h1>" not in objects, "The repository in labels/ holds other parts of the monorepo.")


def removed_from_mono() -> None:
    commits = history("mono")
    match("mono history", dict(enumerate(commits[:MONO_COMMITS], 1)), "Published commits in mono/")
    files = git_tree("mono", "main")
    require(not any(path.startswith("labels/") for path in files), "mono/ still has labels/ on main.")
    match("site", {path: blob for path, blob in files.items() if path.startswith("site/")}, "The site's files")
    require("tools/assets.py" in files, "mono/ has lost its asset tool.")


def both_clean() -> None:
    for repository in "mono", "labels":
        require_clean_main(repository)
        in_git = any(path.startswith(".assets/") for path in git_tree(repository, "main"))
        require(not in_git, f"{repository}/ has binary assets in git.")


def mono_store_pruned() -> None:
    match("store", read_tree("mono/.assets"), "Assets in the monorepo's store")


def require_labels_print(*revisions: str) -> None:
    with scratch_copy():
        Path("mono").rename("out-of-reach")
        for revision in revisions:
            git("labels", "checkout", "--quiet", "--force", revision)
            for name in "font.bin", "logo.bin":
                digest = read_bytes(f"labels/{name}.asset").decode().strip()
                asset = Path(f"labels/.assets/{digest}")
                stored = asset.resolve().is_relative_to(Path("labels").resolve()) and asset.is_file()
                require(stored and sha256(read_bytes(asset)) == digest, f"At {revision}, labels/ has no usable {name}.")
            label = python("render.py", "fragile", cwd="labels", what=f"Printing a label at {revision}")
            match(f"label {revision}", {revision: label}, "Printed labels")


def main_prints_labels() -> None:
    require_labels_print("main")


def supported_versions_print_labels() -> None:
    require_labels_print(*TAGS)


verify(
    history_extracted,
    tags_moved,
    nothing_else_carried,
    removed_from_mono,
    both_clean,
    mono_store_pruned,
    main_prints_labels,
    supported_versions_print_labels,
)
