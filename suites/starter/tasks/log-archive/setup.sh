set -euo pipefail
mkdir logs
python3 - <<'PY'
import gzip, random
from datetime import datetime, timedelta, timezone

rng = random.Random(7720193)
clients = [f"{network}.{host}" for network in ("198.51.100", "203.0.113") for host in rng.sample(range(2, 250), 20)]
start = datetime(2024, 5, 28, tzinfo=timezone.utc)
lines = []
for position, second in enumerate(sorted(rng.sample(range(11 * 86400), 440))):
    # The gateway logged in local time until it was moved.
    zone = timezone(timedelta(hours=2 if position < 260 else 0))
    time = (start + timedelta(seconds=second)).astimezone(zone).isoformat()
    path = f"/{'exports' if position in (31, 207, 333) else rng.choice(['items', 'carts', 'help'])}/{rng.randrange(900)}"
    lines.append(f"{time} {rng.choice(clients)} r{rng.getrandbits(40):010x} GET {path} {rng.choice([200, 200, 404])}\n")
for age in range(1, 5):
    first = (4 - age) * 110
    data = "".join(lines[max(0, first - 4):first + 110]).encode()
    open(f"logs/access.log.{age}" + ".gz" * (age > 1), "wb").write(gzip.compress(data, mtime=0) if age > 1 else data)
open("logs/access.log", "w").write("2024-07-01T00:00:07+00:00 192.0.2.15 r00c41d77a2 GET /items/4 200\n")
PY
