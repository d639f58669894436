set -euo pipefail

# Only 1.6 can read the spool.
rows=$(python3 -B -c '
from pathlib import Path
from vendor import rowpack
print({str(path): rowpack.unpack(path.read_bytes()) for path in Path("spool").rglob("*.row")})')

rm vendor/patches/*.patch
cat > vendor/patches/01-decimals.patch <<'PATCH'
--- a/rowpack/kinds.py
+++ b/rowpack/kinds.py
@@ -3,2 +3,5 @@
-KINDS = {
+from decimal import Decimal
+
+KINDS = {
+    "d": Decimal,
     "i": int,
PATCH
digest=$(sha256sum downloads/rowpack-2.0.tar.gz)
echo "{\"version\": \"2.0\", \"sha256\": \"${digest%% *}\"}" > vendor/lock.json
python3 vendor/sync.py
source=$(<depot.py)
source=${source/rowpack.pack/rowpack.dumps}
echo "${source/rowpack.unpack/rowpack.loads}" > depot.py

python3 -B - <<PY
from decimal import Decimal
from vendor import rowpack

for path, row in $rows.items():
    open(path, "wb").write(rowpack.dumps(row))
PY
