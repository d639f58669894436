set -euo pipefail

python3 -B - <<'PY'
import re
import seal

seal.main("add", "k3")
seal.main("reseal")
settings = re.sub(r"sealed:\S+", lambda found: seal.seal(seal.unseal(found[0])), open("service.conf").read())
open("service.conf", "w").write(settings)
PY

python3 -B - <<'PY'
import glob, io, tarfile
from seal import seal, unseal

for path in glob.glob("var/cold/*.tar.gz"):
    with tarfile.open(path) as archive:
        members = [(member, seal(unseal(archive.extractfile(member).read().decode()))) for member in archive]
    with tarfile.open(path, "w:gz") as archive:
        for member, value in members:
            member.size = len(value)
            archive.addfile(member, io.BytesIO(value.encode()))
PY

python3 seal.py retire k1
python3 seal.py retire k2
cp keys/keyring.json standby/keyring.json
rm -f standby/.keyring.json.orig
printf 'key,state\nk1,retired\nk2,retired\nk3,active\n' > rotations.csv
