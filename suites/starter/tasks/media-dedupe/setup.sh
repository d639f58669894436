set -euo pipefail
mkdir -p media/{2022,2023,uploads} pages
python3 -B - <<'PY'
import random, struct, zlib
import png

rng = random.Random(2240871)
names = iter(rng.sample(range(1000, 9999), 60))
uploads = []
for picture in range(12):
    rows = b"".join(b"\0" + rng.randbytes(8) for _ in range(8))
    paths = sorted(f"media/{rng.choice(['2022', '2023', 'uploads'])}/img-{next(names)}.png" for _ in range(1 + picture % 3))
    uploads.append(paths)
    for path in paths:
        notes = {"Location": f"{rng.uniform(40, 55):.4f} {rng.uniform(0, 20):.4f}"}
        if picture % 4 and path == paths[-1]:
            notes["Source"] = f"picture agency, licence {rng.randrange(10**7)}"
        png.write(path, [
            (b"IHDR", struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0)),
            *((b"tEXt", f"{key}\0{value}".encode()) for key, value in notes.items()),
            (b"IDAT", zlib.compress(rows, rng.choice([0, 9]))),
            (b"IEND", b""),
        ])
for number, page in enumerate(["about", "index", "news"]):
    images = "".join(f'<img src="/{rng.choice(paths)}">\n' for paths in uploads[number * 4:number * 4 + 4])
    open(f"pages/{page}.html", "w").write(f"<h1>{page.title()}</h1>\n{images}")
open("pages/site.css", "w").write(f"header {{ background: url(/{uploads[5][-1]}); }}\n")
open("redirects.csv", "w").write(f"from,to\n/img/team.png,/{uploads[2][1]}\n/img/shop.png,/{uploads[3][0]}\n")
PY
