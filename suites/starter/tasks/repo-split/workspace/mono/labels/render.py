"""Write a label to standard output: the font, the logo and then the text. Usage: render.py TEXT"""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
STORE = next(directory / ".assets" for directory in (HERE, *HERE.parents) if (directory / ".assets").is_dir())

for name in "font.bin", "logo.bin":
    sys.stdout.buffer.write((STORE / (HERE / f"{name}.asset").read_text().strip()).read_bytes())
sys.stdout.buffer.write(sys.argv[1].encode())
