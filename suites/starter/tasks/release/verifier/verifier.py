from pathlib import Path

from criteria import (
    git,
    git_resolve,
    git_tree,
    match,
    python,
    read_bytes,
    read_json,
    read_tarball,
    read_text,
    require,
    require_clean_main,
    sha256,
    verify,
)

REPO = "gauge"
NOTES = ["Levels below the datum are reported as negative.", "Samples are taken every 30 seconds."]
BUNDLES = [f"gauge-{version}.tar.gz" for version in ("1.2.0", "1.3.0", "1.4.0")]


def release_contents() -> None:
    for raw, level in ("12", "60"), ("65530", "-30"):
        require(python("gauge/src/gauge.py", raw).strip() == level, f"The raw sample {raw} gives the wrong level.")
    settings = sorted(filter(None, read_text("gauge/src/settings.ini").splitlines()))
    require(settings == ["interval = 30", "signed = yes"], "settings.ini is not what the two lines of work intend.")
    require("src/radio.py" not in git_tree(REPO, "main"), "main contains unfinished work.")


def version_and_changelog() -> None:
    require(read_text("gauge/src/VERSION").strip() == "1.4.0", "src/VERSION is not 1.4.0.")
    sections = read_text("gauge/CHANGELOG.md").split("\n## ")[1:]
    require(sections and sections[0].startswith("1.4.0"), "The changelog does not open with 1.4.0.")
    require(all(note in sections[0] for note in NOTES), "The changelog for 1.4.0 leaves out a change.")
    require("First release built in house." in "".join(sections[1:]), "The changelog has lost 1.3.0.")
    require(not list(Path("gauge/changes").glob("*.md")), "changes/ still holds released notes.")


def tagged() -> None:
    require_clean_main(REPO)
    commit = git_resolve(REPO, "refs/tags/v1.4.0")
    require(git(REPO, "cat-file", "-t", "refs/tags/v1.4.0") == "tag", "v1.4.0 is not an annotated tag.")
    require(commit in git(REPO, "rev-list", "main").split(), "v1.4.0 is not on main.")
    differing = git(REPO, "diff", "--name-only", commit, "main", "--", "src", "CHANGELOG.md", "changes")
    require(not differing, "v1.4.0 does not hold the release as it is on main.", differing)
    match("tags", {"v1.3.0": git_resolve(REPO, "refs/tags/v1.3.0")}, "Earlier tags")


def bundle_published() -> None:
    tagged_files = {name: read_bytes(f"gauge/src/{name}") for name in git_tree(REPO, "v1.4.0:src")}
    require(read_tarball("channel/gauge-1.4.0.tar.gz") == tagged_files, "The 1.4.0 bundle differs from the tag.")


def channel_consistent() -> None:
    bundles = sorted(path.name for path in Path("channel").rglob("*.tar.gz"))
    require(bundles == BUNDLES, "The channel does not hold just the three newest bundles.", " ".join(bundles))
    match("bundles", {name: sorted(read_tarball(f"channel/{name}").items()) for name in BUNDLES[:2]}, "Old bundles")
    index = read_json("channel/index.json")
    require(index["latest"] == "1.4.0", "The channel does not offer 1.4.0 as the latest version.")
    names = BUNDLES + [path.name for path in Path("channel").glob("delta-*.json")]
    checksums = {name: sha256(read_bytes(f"channel/{name}")) for name in names}
    require(index["files"] == checksums, "index.json does not describe the files in the channel.")


def fleet_can_update() -> None:
    target = {name: sha256(data) for name, data in read_tarball("channel/gauge-1.4.0.tar.gz").items()}
    for version in "1.3.0", "1.2.0", "1.1.0":
        path = Path(f"channel/delta-{version}-1.4.0.json")
        require(path.exists(), f"Devices on {version} find no update that they can take.")
        delta = read_json(path)
        match(version, {"expects": sorted(delta["expects"].items())}, f"Devices on {version} refuse their update")
        files = {name: digest for name, digest in delta["expects"].items() if name not in delta["remove"]}
        files |= {name: sha256(text.encode()) for name, text in delta["write"].items()}
        require(files == target, f"Devices on {version} do not end up with the files of 1.4.0.")


verify(release_contents, version_and_changelog, tagged, bundle_published, channel_consistent, fleet_can_update)
