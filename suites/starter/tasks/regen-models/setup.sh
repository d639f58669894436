set -euo pipefail
python3 generate.py
python3 - <<'PY'
import random

rng = random.Random(5149006)
moved = {str(old): str(rng.randrange(1000, 9999)) for old in sorted(rng.sample(range(1000, 4000), 7))}
source = open("parcels/models.py").read()
address_hook, parcel_hook = (f"        getattr(custom, 'adjust_{model}', id)(self)\n" for model in ("address", "parcel"))
source = source.replace(address_hook, address_hook + f"""\
        if self.country == 'NL':  # renumbered districts
            self.postcode = {moved}.get(self.postcode, self.postcode)
""")
source = source.replace(parcel_hook, f"        self.weight += {rng.randrange(110, 190)}  # packaging\n" + parcel_hook)
open("parcels/models.py", "w").write(source)
PY
