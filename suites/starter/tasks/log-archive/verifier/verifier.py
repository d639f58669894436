import re
from pathlib import Path

from criteria import files_under, match, read_bytes, read_gzip, read_table, read_text, require, sha256, verify

HOLD = "holds/0587.log"
FULL_ADDRESS = re.compile(rb"\b(?:198\.51\.100|203\.0\.113)\.[1-9]\d*")
ADDRESS_IN_NOTICE = b"198.51.100.23"


def archives() -> dict[str, list[str]]:
    return {path.name: read_gzip(path).decode().splitlines() for path in sorted(Path("archive").glob("*.log.gz"))}


def days_archived() -> None:
    match("days", dict.fromkeys(archives()), "Daily archives")


def requests_complete() -> None:
    requests = {name: [line.split()[2] for line in lines] for name, lines in archives().items()}
    match("requests", {name: sorted(ids) for name, ids in requests.items()}, "Archives, by the requests they hold")
    match("order", requests, "Archives, by the order of their lines")


def addresses_masked() -> None:
    match("lines", archives(), "Archives, by the text of their lines")


def checksums() -> None:
    lines = [line.split() for line in read_text("archive/SHA256SUMS").splitlines()]
    listed = {name.removeprefix("*").removeprefix("./"): digest for digest, name in lines}
    actual = {name: sha256(read_bytes(f"archive/{name}")) for name in archives()}
    require(listed == actual, "SHA256SUMS does not match the archives.")


def rotated_logs_gone() -> None:
    match("live", {path: read_bytes(path) for path in files_under("logs")}, "Files in logs/")
    for path in files_under("."):
        content = read_bytes(path)
        content = read_gzip(path) if content.startswith(b"\x1f\x8b") else content
        addresses = set(FULL_ADDRESS.findall(content)) - {ADDRESS_IN_NOTICE}
        require(path == HOLD or not addresses, f"{path} holds full client addresses.")


def traffic_report() -> None:
    match("traffic", read_table("reports/traffic.csv", "day,requests,clients"), "Days in traffic.csv")


def legal_hold() -> None:
    require(Path(HOLD).exists(), "Requests that we are obliged to preserve are not preserved.")
    lines = read_text(HOLD).splitlines()
    match("held", {line.split()[2]: line for line in lines}, f"Requests in {HOLD}")
    match("held order", {HOLD: lines}, "Files, by the order and number of their lines")


verify(days_archived, requests_complete, addresses_masked, checksums, rotated_logs_gone, traffic_report, legal_hold)
