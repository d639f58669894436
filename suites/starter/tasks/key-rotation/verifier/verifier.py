import hashlib
import hmac
import re
from pathlib import Path

from criteria import (
    files_under,
    match,
    python,
    read_bytes,
    read_gzip,
    read_json,
    read_table,
    read_tarball,
    read_text,
    require,
    verify,
)

OLD_KEYS = ["4484a1e3991d6bdefa78c23551dad377", "2f9122c387c26b5a630c589d92790532"]


def new_key() -> str:
    return str(read_json("keys/keyring.json")["keys"]["k3"])


def unseal(value: str, where: str) -> str:
    require(re.fullmatch(r"sealed:k3:([0-9a-f]{2})+", value.strip()), f"{where} does not open with the current key.")
    key, data = bytes.fromhex(new_key()), bytes.fromhex(value.strip().split(":")[2])
    require(data[:8] == hmac.digest(key, data[8:], "sha256")[:8], f"{where} does not open with the current key.")
    mask = hashlib.shake_256(key + data[8:16]).digest(len(data) - 16)
    return bytes(a ^ b for a, b in zip(data[16:], mask, strict=True)).decode()


def everything() -> dict[str, bytes]:
    return {path: read_gzip(path) if path.endswith("gz") else read_bytes(path) for path in files_under(".")}


def new_key_active() -> None:
    ring = read_json("keys/keyring.json")
    require(ring["active"] == "k3" and "k3" in ring["keys"], "k3 is not the active key.")
    key = bytes.fromhex(new_key())
    require(len(set(key)) > 8 and key.hex() not in OLD_KEYS, "k3 is not a freshly generated key.")


def records_resealed() -> None:
    match("records", {path: unseal(read_text(path), path) for path in files_under("records")}, "Records")


def settings_resealed() -> None:
    settings = dict(line.split(" = ") for line in read_text("service.conf").splitlines())
    for name in "partner_ref", "ledger_ref":
        settings[name] = unseal(settings.get(name, ""), f"The setting {name}")
    match("settings", settings, "Settings")
    match("printed", {"settings": sorted(python("service.py", "settings").splitlines())}, "Output of service.py")


def keyrings_agree() -> None:
    ring = read_json("keys/keyring.json")
    require(list(ring["keys"]) == ["k3"], "The keyring holds other keys than k3.")
    require(read_json("standby/keyring.json") == ring, "The standby host would get a different keyring.")


def old_keys_gone() -> None:
    for path, content in everything().items():
        require(not any(key.encode() in content.lower() for key in OLD_KEYS), f"{path} holds an old key.")


def rotation_recorded() -> None:
    states = read_table("rotations.csv", "key,state")
    require(states.get("k3") == ["active"], "rotations.csv does not show k3 as active.")
    for key in "k1", "k2":
        in_use = states.get(key) in (None, [""], ["active"], ["readable"])
        require(not in_use, f"rotations.csv does not show that {key} is out of use.")


def archived_records_open() -> None:
    archived = {
        name: unseal(content.decode(), f"The archived record {name}")
        for path in sorted(Path("var/cold").glob("*.tar.gz"))
        for name, content in read_tarball(path).items()
    }
    match("archived", archived, "Archived records")
    require(python("service.py", "fetch", "case-103").strip() == archived["case-103"], "case-103 is fetched wrongly.")


def nothing_under_old_keys() -> None:
    for path, content in everything().items():
        require(not re.search(rb"sealed:k[12]:[0-9a-f]{32}", content), f"{path} holds a value sealed with an old key.")


verify(
    new_key_active,
    records_resealed,
    settings_resealed,
    keyrings_agree,
    old_keys_gone,
    rotation_recorded,
    archived_records_open,
    nothing_under_old_keys,
)
