set -euo pipefail

mkdir -p archive reports
requests=$(gzip -cdf logs/access.log.* | sort -u)
python3 - "$requests" <<'PY'
import gzip, itertools, os, re, sys
from datetime import datetime, timezone

def moment(line):
    return datetime.fromisoformat(line.split()[0]).astimezone(timezone.utc)

lines = sorted(sys.argv[1].splitlines(), key=moment)
with open("reports/traffic.csv", "w") as report:
    print("day,requests,clients", file=report)
    for day, group in itertools.groupby(lines, lambda line: str(moment(line).date())):
        if day >= "2024-06-01":
            group = list(group)
            print(day, len(group), len({line.split()[1] for line in group}), sep=",", file=report)
            with gzip.open(f"archive/{day}.log.gz", "wt") as archive:
                archive.writelines(re.sub(r"\.\d+ ", ".0 ", line, count=1) + "\n" for line in group)

held = {line.split()[1] for line in lines if line.split()[4].startswith("/exports/")}
os.makedirs("holds", exist_ok=True)
with open("holds/0587.log", "w") as hold:
    hold.writelines(line + "\n" for line in lines if line.split()[1] in held)

PY
(cd archive && sha256sum *.log.gz > SHA256SUMS)
rm logs/access.log.*
