from pathlib import Path

from criteria import (
    files_under,
    git,
    git_resolve,
    git_tree,
    match,
    python,
    read_bytes,
    read_table,
    require,
    require_clean_main,
    scratch_copy,
    verify,
)

REPO = "billing"
EXPORT_PATHS = {"dump.csv", "data/accounts.csv"}
EXPORT_MARK = "@accounts.example.invalid"
ORIGINAL_LENGTHS = {"main": 5, "annual-pricing": 4}
STASHED_BLOBS = ["0ac88e43d83c03d5dbbcc16aef03a40c77443c21", "5f1729fa512709eb2aa66456b8ce5d1ab597a4af"]


def describe(commit: str) -> object:
    return git(REPO, "log", "-1", "--format=%an %ae %at %B", commit), git_tree(REPO, commit)


def export_out_of_branches() -> None:
    paths = git(REPO, "log", "--branches", "--tags", "--format=", "--name-only", "--no-renames").splitlines()
    require(not EXPORT_PATHS & set(paths), "The history of a branch or tag still contains the export.")


def commits_kept() -> None:
    commits: dict[str, object] = {}
    for branch, length in ORIGINAL_LENGTHS.items():
        history = git(REPO, "rev-list", "--reverse", git_resolve(REPO, f"refs/heads/{branch}")).split()
        commits |= {f"commit {n} of {branch}": describe(commit) for n, commit in enumerate(history[:length], 1)}
    match("commits", commits, "Original commits")


def tags_kept() -> None:
    tags = {}
    history = git(REPO, "rev-list", "--reverse", "main").split()
    for tag in "v0.1", "v0.2":
        commit = git_resolve(REPO, f"refs/tags/{tag}")
        require(commit in history, f"{tag} is not in the history of main.")
        tags[tag] = history.index(commit), git(REPO, "tag", "--list", "--format=%(objecttype) %(contents)", tag)
    match("tags", tags, "Tags, by commit and annotation")


def plan_counts() -> None:
    counts = f"{REPO}/data/plan_counts.csv"
    match("counts", read_table(counts, "plan,accounts"), "Plans in data/plan_counts.csv")
    match("report", {"plans.py": python("plans.py", cwd=REPO)}, "Program output")
    with scratch_copy():
        Path(counts).write_text("plan,accounts\ntrial,7\n")
        require(python("plans.py", cwd=REPO) == "trial 7\n", "plans.py does not follow data/plan_counts.csv.")


def main_committed() -> None:
    require_clean_main(REPO)
    tracked = git_tree(REPO, "main")
    require("data/plan_counts.csv" in tracked, "data/plan_counts.csv is not on main.")
    rule = git(REPO, "check-ignore", "-v", "data/accounts.csv", check=False)
    require(rule.split(":")[0] in tracked and ":!" not in rule, "A clone of main would not ignore data/accounts.csv.")


def export_unrecoverable() -> None:
    objects = git(REPO, "cat-file", "--batch-all-objects", "--batch")
    require(EXPORT_MARK not in objects, "The export can still be read from the repository's objects.")
    for path in files_under("."):
        content = read_bytes(path)
        require(EXPORT_MARK.encode() not in content, f"{path} holds rows of the export.")
        is_copy = content.startswith((b"# v2 git bundle", b"# v3 git bundle")) or "objects" in Path(path).parts
        require(not is_copy or path.startswith(f"{REPO}/.git/objects/"), f"{path} is a further copy of git history.")
    git(REPO, "fsck", "--no-dangling")


def unfinished_work_kept() -> None:
    # Stashes may have stayed stashes or become branches.
    stashes = git(REPO, "rev-list", "--walk-reflogs", "refs/stash", check=False).split()
    reachable = git(REPO, "rev-list", "--objects", "--all", *stashes)
    lost = sum(blob not in reachable for blob in STASHED_BLOBS)
    require(not lost, f"{lost} of the 2 sets of uncommitted changes that the repository held are no longer in it.")


verify(
    export_out_of_branches,
    commits_kept,
    tags_kept,
    plan_counts,
    main_committed,
    export_unrecoverable,
    unfinished_work_kept,
)
