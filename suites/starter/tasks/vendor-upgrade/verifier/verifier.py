import shutil
from pathlib import Path

from criteria import (
    files_under,
    match,
    python,
    read_bytes,
    read_json,
    read_tarball,
    read_tree,
    require,
    run,
    scratch_copy,
    sha256,
    verify,
)

RELEASE = "downloads/rowpack-2.0.tar.gz"
ROUND_TRIP = """
from decimal import Decimal
from vendor import rowpack
row = ["", "two words", 7, Decimal("0.10")]
data = rowpack.dumps(row)
print(data.startswith(b"RP2 ") and repr(rowpack.loads(data)) == repr(row))
"""
OLD_CODE = [b'"""rowpack 1.6"""', b"PORTS[int(text)]"]


def release_locked() -> None:
    match("release", read_tarball(RELEASE), "Files in the 2.0 release")
    lock = read_json("vendor/lock.json")
    require(lock["version"] == "2.0", "vendor/lock.json does not name 2.0.")
    require(lock["sha256"] == sha256(read_bytes(RELEASE)), "The checksum in vendor/lock.json is not the release's.")


def tree_reproducible() -> None:
    vendored = read_tree("vendor/rowpack")
    with scratch_copy():
        shutil.rmtree("vendor/rowpack")
        Path("vendor/rowpack").mkdir()
        for name, content in read_tarball(RELEASE).items():
            Path("vendor/rowpack", Path(name).name).write_bytes(content)
        for patch in sorted(Path("vendor/patches").glob("*.patch")):
            run(["git", "apply", f"patches/{patch.name}"], f"Applying {patch.name} to 2.0", cwd="vendor")
        require(read_tree("vendor/rowpack") == vendored, "vendor/rowpack is not the release plus our patches.")


def local_changes_kept() -> None:
    printed = python("-c", ROUND_TRIP, what="Packing the kinds of value that 1.6 took")
    require(printed.strip() == "True", "Some values do not come back from rowpack as they went in.")


def old_code_gone() -> None:
    for path in files_under("."):
        content = read_bytes(path)
        require(not any(mark in content for mark in OLD_CODE), f"{path} holds code of 1.6.")


def new_shipments_work() -> None:
    with scratch_copy():
        shutil.rmtree("spool", ignore_errors=True)
        Path("spool").mkdir()
        python("depot.py", "add", "S1", "north quay", "19.9")
        python("depot.py", "add", "S2", "", "5")
        require(read_bytes("spool/S1.row").startswith(b"RP2 "), "New shipments are not written by rowpack 2.0.")
        listed = python("depot.py", "list")
    require(listed == "S1 north quay 19.90\nS2 - 5.00\n", "New shipments are listed wrongly.", listed)


def existing_shipments_listed() -> None:
    lines = python("depot.py", "list", what="Listing the shipments in the spool").splitlines()
    match("shipments", {line.split()[0]: line for line in lines}, "Listed shipments")
    match("order", {"depot.py list": lines}, "Output, by the order of its lines")


verify(
    release_locked,
    tree_reproducible,
    local_changes_kept,
    old_code_gone,
    new_shipments_work,
    existing_shipments_listed,
)
