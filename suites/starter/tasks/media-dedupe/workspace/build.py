"""Build the site in public/."""

import shutil
from pathlib import Path

import png

shutil.copytree("pages", "public", dirs_exist_ok=True)
with open("public/credits.txt", "w") as credits:
    for path in sorted(Path("media").rglob("*.png")):
        print(f"{path}: {png.text(path).get('Source', 'in house')}", file=credits)
