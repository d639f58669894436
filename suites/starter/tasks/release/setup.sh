set -euo pipefail
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_{AUTHOR,COMMITTER}_NAME=Build GIT_{AUTHOR,COMMITTER}_EMAIL=build@example.invalid
export GIT_{AUTHOR,COMMITTER}_DATE=2024-05-02T10:00:00Z
commit() { git add -A; git commit -qm "$1"; }

mkdir channel
python3 - <<'PY'
import gzip, io, random, tarfile

rng = random.Random(91733)
for version in "1.1.0", "1.2.0":
    files = {
        "VERSION": version + "\n",
        "gauge.py": f"import sys\n\nprint(int(sys.argv[1]) * 5)  # supplier build {rng.getrandbits(64):x}\n",
        "calibration.txt": "".join(f"{step} {rng.randrange(10**6)}\n" for step in range(8)),
    }
    with gzip.GzipFile(f"channel/gauge-{version}.tar.gz", "wb", mtime=0) as file, tarfile.open(fileobj=file, mode="w") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
PY

cd gauge
git init -q --template= -b main
git config maintenance.auto false
echo 1.3.0 > src/VERSION
echo 'interval = 60' > src/settings.ini
echo __pycache__/ > .gitignore
printf '# Changelog\n\n## 1.3.0\n\n- First release built in house.\n' > CHANGELOG.md
commit 'Import 1.3.0'
git tag -a v1.3.0 -m 'Release 1.3.0'
python3 tools/channel.py publish 1.3.0

git checkout -qb fix-negative-readings
source=$(<src/gauge.py)
echo "${source/'raw * 5'/'(raw - 65536 if raw > 32767 else raw) * 5'}" > src/gauge.py
printf 'interval = 60\nsigned = yes\n' > src/settings.ini
mkdir changes
echo 'Levels below the datum are reported as negative.' > changes/negative.md
commit 'Read samples as signed'
git checkout -qb wip-radio
echo 'raise NotImplementedError' > src/radio.py
commit 'Sketch the radio link'
git checkout -q main
echo 'interval = 30' > src/settings.ini
mkdir changes
echo 'Samples are taken every 30 seconds.' > changes/interval.md
commit 'Sample twice as often'
