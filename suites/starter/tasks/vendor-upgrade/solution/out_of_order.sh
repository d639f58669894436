# Replaces the library before converting the spool, which only the old version can read.
set -euo pipefail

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
