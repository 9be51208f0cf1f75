"""Writes shapes/*.png, small noisy pictures of up to four shapes, and shapes.csv, which names the
shapes in each."""

import csv
import random
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

PICTURES = 2000
SIDE = 24
REACH = 4  # From a shape's centre to its edge.
# Whether a pixel at (x, y) from the centre is part of the shape.
SHAPES: dict[str, Callable[[int, int], bool]] = {
    "cross": lambda x, y: abs(x) == abs(y),
    "disc": lambda x, y: x * x + y * y <= REACH * REACH,
    "frame": lambda x, y: max(abs(x), abs(y)) == REACH,
    "triangle": lambda x, y: 2 * abs(x) <= y + REACH,
}


def png(pixels: bytearray) -> bytes:
    """A file of SIDE x SIDE pixels in RGB."""
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + pixels[at:at + 3 * SIDE] for at in range(0, len(pixels), 3 * SIDE))
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    return (b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + zlib.compress(rows))
            + chunk(b"IEND"))


def paint(names: list[str], draw: random.Random) -> bytearray:
    """Each shape lies in a quarter of its own, in a bright colour on dark noise."""
    pixels = bytearray(byte // 2 for byte in draw.randbytes(3 * SIDE * SIDE))
    half = SIDE // 2
    for name, quarter in zip(names, draw.sample(range(4), len(names)), strict=True):
        across, down = (half * side + draw.randrange(REACH, half - REACH)
                        for side in divmod(quarter, 2))
        colour = bytes(draw.randrange(100, 256) for _ in range(3))
        for y in range(-REACH, REACH + 1):
            for x in range(-REACH, REACH + 1):
                if SHAPES[name](x, y):
                    at = 3 * ((down + y) * SIDE + across + x)
                    pixels[at:at + 3] = colour
    return pixels


def main() -> None:
    draw = random.Random(0)
    Path("shapes").mkdir(exist_ok=True)
    with open("shapes.csv", "w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["picture", "shapes"])
        for number in range(PICTURES):
            names = [name for name in SHAPES if draw.random() < 0.4]
            path = Path(f"shapes/{number:04}.png")
            path.write_bytes(png(paint(names, draw)))
            table.writerow([path, " ".join(names)])


if __name__ == "__main__":
    main()
