set -euo pipefail
mkdir -p keys standby records var/cold
python3 -B - <<'PY'
import gzip, io, json, os, random, tarfile
import seal

rng = random.Random(3058821)
os.urandom = rng.randbytes
keys = {"k1": rng.randbytes(16).hex(), "k2": rng.randbytes(16).hex()}

def sealed(key, text):
    seal.RING.write_text(json.dumps({"active": key, "keys": keys}, indent=2) + "\n")
    return seal.seal(text) + "\n"

def contract(key):
    return sealed(key, f"contract {rng.randrange(10**8)}, limit {rng.randrange(10**5)}")

for number in range(201, 221):
    open(f"records/case-{number}", "w").write(contract(rng.choice(["k1", "k2", "k2"])))
for year, first in (2022, 1), (2023, 101):
    with gzip.GzipFile(f"var/cold/{year}.tar.gz", "wb", mtime=0) as file, tarfile.open(fileobj=file, mode="w") as tar:
        for number in range(first, first + 6):
            data = contract("k1").encode()
            member = tarfile.TarInfo(f"case-{number:03}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
open("service.conf", "w").write(
    "workers = 4\n"
    f"partner_ref = {sealed('k1', f'partner {rng.randrange(10**9)}')}"
    f"ledger_ref = {sealed('k2', f'ledger {rng.randrange(10**9)}')}"
)
PY
cp keys/keyring.json standby/keyring.json
cp keys/keyring.json standby/.keyring.json.orig
