set -euo pipefail

python3 -B - <<'PY'
import csv, json, zlib
from pathlib import Path
import png

groups = {}
for path in sorted(map(str, Path("media").rglob("*.png"))):
    parts = dict(png.chunks(path))
    groups.setdefault((parts[b"IHDR"], zlib.decompress(parts[b"IDAT"])), []).append(path)
moved = {f"/{path}": f"/{paths[0]}" for paths in groups.values() for path in paths[1:]}

sources = {paths[0]: png.text(path)["Source"] for paths in groups.values() for path in paths if "Source" in png.text(path)}

for path in moved:
    Path(path[1:]).unlink()

Path("sources.json").write_text(json.dumps(sources, indent=2))
build = Path("build.py").read_text()
build = build.replace("import shutil", "import json\nimport shutil")
build = build.replace("import png", 'sources = json.loads(Path("sources.json").read_text())')
Path("build.py").write_text(build.replace("png.text(path).get('Source'", "sources.get(str(path)"))
for kept, *_ in groups.values():
    png.write(kept, [chunk for chunk in png.chunks(kept) if chunk[0] != b"tEXt"])

for page in Path("pages").iterdir():
    content = page.read_text()
    for old, new in moved.items():
        content = content.replace(old, new)
    page.write_text(content)
earlier = list(csv.reader(open("redirects.csv")))
with open("redirects.csv", "w", newline="") as file:
    csv.writer(file).writerows([(old, moved.get(new, new)) for old, new in earlier] + list(moved.items()))
PY
