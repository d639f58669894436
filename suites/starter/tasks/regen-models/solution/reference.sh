set -euo pipefail

# models.py was edited by hand. Move the edits to the hooks.
python3 - <<'PY'
source = open("parcels/models.py").read().splitlines()
districts = [line[4:].replace("self", "address") for line in source if "renumbered" in line or ".get(self.post" in line]
packaging = [line[4:].replace("self.weight", "parcel.grams") for line in source if "packaging" in line]
with open("parcels/custom.py", "a") as custom:
    print(*districts, "", "", "def adjust_parcel(parcel):", *packaging, sep="\n", file=custom)
PY

cp incoming/parcels-v2.json spec/parcels.json
python3 - <<'PY'
def edit(path, old, new):
    text = open(path).read()
    open(path, "w").write(text.replace(old, new))

edit("generate.py", "CHECKS = {\n", 'CHECKS = {\n    "choice": "self.{name} in {values!r}",\n')
edit("quote.py", "parcel.weight", "parcel.grams")
edit("quote.py", "350 + 85 * started_half_kilos", "(350 + 85 * started_half_kilos) * (2 if parcel.service == 'express' else 1)")
edit("examples/order.json", "weight", "grams")
PY
python3 generate.py
