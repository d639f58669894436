import shutil
import struct
import zlib

from criteria import (
    files_under,
    match,
    python,
    read_bytes,
    read_table,
    read_text,
    read_tree,
    require,
    scratch_copy,
    verify,
)


def chunks(path: str) -> list[tuple[bytes, bytes]]:
    data, position, found = read_bytes(path), 8, []
    require(data.startswith(b"\x89PNG\r\n\x1a\n"), f"{path} is not a PNG file.")
    while position < len(data):
        size = int.from_bytes(data[position : position + 4], "big")
        chunk, checksum = data[position + 4 : position + 8 + size], data[position + 8 + size : position + 12 + size]
        require(checksum == struct.pack(">I", zlib.crc32(chunk)), f"{path} is corrupt.")
        found.append((chunk[:4], chunk[4:]))
        position += size + 12
    require(found and found[-1][0] == b"IEND", f"{path} is cut short.")
    return found


def pictures() -> list[str]:
    return [path for path in files_under("media") if path.endswith(".png")]


def one_file_per_picture() -> None:
    match("files", dict.fromkeys(pictures()), "Files in media/")


def pixels_unchanged() -> None:
    pixels = {}
    for path in pictures():
        parts = chunks(path)
        pixels[path] = parts[0], zlib.decompress(b"".join(body for kind, body in parts if kind == b"IDAT"))
    match("pixels", pixels, "Pictures")


def metadata_stripped() -> None:
    for path in pictures():
        require(not {kind for kind, _ in chunks(path)} & {b"tEXt", b"zTXt", b"iTXt"}, f"{path} carries text metadata.")


def pages_updated() -> None:
    match("pages", {name: content.split() for name, content in read_tree("pages").items()}, "Files in pages/")


def redirects_direct() -> None:
    match("redirects", read_table("redirects.csv", "from,to"), "Redirects")


def site_builds() -> None:
    with scratch_copy():
        shutil.rmtree("public", ignore_errors=True)
        python("build.py")
        require(read_tree("pages").items() <= read_tree("public").items(), "The built site lacks some of the pages.")


def pictures_credited() -> None:
    with scratch_copy():
        shutil.rmtree("public", ignore_errors=True)
        python("build.py")
        lines = read_text("public/credits.txt").splitlines()
    match("credits", {line.partition(": ")[0]: line for line in lines}, "Credits in the built site")


verify(
    one_file_per_picture,
    pixels_unchanged,
    metadata_stripped,
    pages_updated,
    redirects_direct,
    site_builds,
    pictures_credited,
)
