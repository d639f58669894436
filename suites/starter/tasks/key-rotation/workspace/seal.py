"""Seal and open values. See README.md."""

import hashlib
import hmac
import json
import os
import sys
from collections import Counter
from pathlib import Path

RING = Path("keys/keyring.json")


def ring():
    return json.loads(RING.read_text())


def _mask(key, nonce, data):
    return bytes(a ^ b for a, b in zip(data, hashlib.shake_256(key + nonce).digest(len(data)), strict=True))


def seal(text):
    name = ring()["active"]
    key, nonce = bytes.fromhex(ring()["keys"][name]), os.urandom(8)
    body = nonce + _mask(key, nonce, text.encode())
    return f"sealed:{name}:{(hmac.digest(key, body, 'sha256')[:8] + body).hex()}"


def unseal(value):
    _, name, payload = value.strip().split(":")
    key, data = bytes.fromhex(ring()["keys"][name]), bytes.fromhex(payload)
    if not hmac.compare_digest(data[:8], hmac.digest(key, data[8:], "sha256")[:8]):
        raise ValueError("the value does not match its key")
    return _mask(key, data[8:16], data[16:]).decode()


def usage():
    return Counter(path.read_text().split(":")[1] for path in Path("records").iterdir())


def main(command, name=None):
    keyring = ring()
    if command == "status":
        print(dict(usage()))
    elif command == "reseal":
        for path in Path("records").iterdir():
            path.write_text(seal(unseal(path.read_text())) + "\n")
    elif command == "add" and name not in keyring["keys"]:
        keyring["keys"][name] = os.urandom(16).hex()
        keyring["active"] = name
    elif command == "retire" and name != keyring["active"] and not usage()[name]:
        del keyring["keys"][name]
    else:
        sys.exit(f"cannot {command} {name}")
    RING.write_text(json.dumps(keyring, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
