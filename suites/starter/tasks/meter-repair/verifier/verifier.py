import re
from pathlib import Path

from criteria import match, python, read_csv, read_table, require, scratch_copy, verify

HEADER = "meter,day,kwh,received,collector"
FILES = ["data/readings-2024-03.csv", "data/readings-2024-04.csv"]


def readings_well_formed() -> None:
    for path in FILES:
        for meter, day, kwh, *_ in read_csv(path, HEADER):
            require(re.fullmatch(r"M-\d{4}", meter), f"{path} has the meter id {meter!r}.")
            require(re.fullmatch(r"\d+\.\d{3}", kwh), f"{path} has the value {kwh!r} for {meter} on {day}.")


def one_reading_a_day() -> None:
    for path in FILES:
        days = [key.split() for key in read_table(path, HEADER, key_columns=2)]
        by_meter = {meter: sorted(day for other, day in days if other == meter) for meter, _ in days}
        match(f"days {path}", by_meter, f"Meters in {path}, by the days that they cover")


def readings_correct() -> None:
    for path in FILES:
        rows = sorted(read_csv(path, HEADER))
        by_meter = {meter: [row for row in rows if row[0] == meter] for meter in {row[0] for row in rows}}
        match(f"values {path}", dict(sorted(by_meter.items())), f"Meters in {path}, by their readings")


def ingest_fixed() -> None:
    meter, other = list(read_table("data/meters.csv", "meter,account,cents_per_kwh,daily_cap"))[:2]
    batches = [
        f"{int(meter[2:])},2024-05-01,40,2024-05-01T22:00:00Z,c2\n{other},2024-05-01,3.000,2024-05-01T19:00:00Z,c1\n",
        f"{meter},2024-05-01,9.000,2024-05-01T20:00:00Z,c1\n{int(other[2:])},2024-05-01,4250,2024-05-01T23:00:00Z,c2\n",
        f"{meter},2024-05-02,1.500,2024-05-02T20:00:00Z,c1\n" * 2,
    ]
    expected = [
        [meter, "2024-05-01", "0.040", "2024-05-01T22:00:00Z", "c2"],
        [meter, "2024-05-02", "1.500", "2024-05-02T20:00:00Z", "c1"],
        [other, "2024-05-01", "4.250", "2024-05-01T23:00:00Z", "c2"],
    ]
    with scratch_copy():
        for batch in *batches, batches[0]:
            Path("batch.csv").write_text(f"{HEADER}\n{batch}")
            python("ingest.py", "batch.csv")
        rows = sorted(read_csv("data/readings-2024-05.csv", HEADER))
    require(rows == expected, "Overlapping and repeated batches leave wrong readings.", "\n".join(map(",".join, rows)))


def usage_report() -> None:
    match("usage", read_table("reports/usage.csv", "account,month,kwh", key_columns=2), "Rows of usage.csv")


def credits_report() -> None:
    match("credits", read_table("reports/credits.csv", "account,cents"), "Accounts in credits.csv")


verify(readings_well_formed, one_reading_a_day, readings_correct, ingest_fixed, usage_report, credits_report)
