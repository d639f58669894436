set -euo pipefail
mkdir data
python3 - <<'PY'
import random

rng = random.Random(660417)
meters = sorted(rng.sample(range(20, 900), 12))
with open("data/meters.csv", "w") as file:
    print("meter,account,cents_per_kwh,daily_cap", file=file)
    for position, meter in enumerate(meters):
        print(f"M-{meter:04},AC{100 + position * 2 // 3},{rng.choice([24.5, 27.1, 31])},{rng.choice([60, 90])}", file=file)

for month, days in ("2024-03", 31), ("2024-04", 30):
    rows = []
    for day in (f"{month}-{number:02}" for number in range(1, days + 1)):
        for meter in meters:
            healthy = meter in meters[:2] or day < "2024-03-12"
            for hour in sorted(rng.sample(range(18, 24), 1 if healthy else rng.choice([1, 1, 1, 2, 3]))):
                wh = rng.randrange(300, 30000)
                if healthy or rng.random() < 0.6:
                    row = f"M-{meter:04},{day},{wh / 1000:.3f},{day}T{hour}:00:00Z,c1"
                else:
                    row = f"{meter},{day},{wh},{day}T{hour}:00:00Z,c2"
                rows += [row] * (1 if healthy else rng.choice([1, 1, 1, 2]))
    rng.shuffle(rows)
    rows.sort(key=lambda row: row.split(",")[1])
    open(f"data/readings-{month}.csv", "w").write("\n".join(["meter,day,kwh,received,collector", *rows, ""]))
PY
