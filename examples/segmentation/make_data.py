"""Draws discs, squares and rings into shapes/images, and their masks into shapes/masks.

Colours are random, so only its outline tells what a shape is.
"""

import math
import random
import struct
import zlib
from pathlib import Path

SIDE = 32
IMAGES = 600
DISC, SQUARE, RING = 1, 2, 3  # The ground is 0.


def write_png(path: Path, rows: list[bytes]) -> None:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    kind = 0 if len(rows[0]) == SIDE else 2  # Grey, or RGB.
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n"
                     + chunk(b"IHDR" + struct.pack(">IIBBBBB", SIDE, SIDE, 8, kind, 0, 0, 0))
                     + chunk(b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)))
                     + chunk(b"IEND"))


def covers(kind: int, across: float, down: float) -> bool:
    """The distances are from the shape's centre, in units of its size."""
    if kind == SQUARE:
        return max(abs(across), abs(down)) < 0.85
    return (0.55 if kind == RING else 0) <= math.hypot(across, down) < 1


def draw_scene(draw: random.Random) -> tuple[list[bytes], list[bytes]]:
    ground = [draw.randrange(90) for _ in range(3)]
    colours = [[ground] * SIDE for _ in range(SIDE)]
    mask = [bytearray(SIDE) for _ in range(SIDE)]
    for _ in range(2):
        kind, size = draw.choice([DISC, SQUARE, RING]), draw.uniform(5, 8)
        left, top = (draw.uniform(size, SIDE - size) for _ in range(2))
        colour = [draw.randrange(70, 216) for _ in range(3)]
        for y in range(SIDE):
            for x in range(SIDE):
                if covers(kind, (x - left) / size, (y - top) / size):
                    colours[y][x], mask[y][x] = colour, kind
    image = [bytes(level + draw.getrandbits(5) for pixel in row for level in pixel)
             for row in colours]
    return image, [bytes(row) for row in mask]


def main() -> None:
    draw = random.Random(0)
    for index in range(IMAGES):
        image, mask = draw_scene(draw)
        write_png(Path(f"shapes/images/{index:03}.png"), image)
        write_png(Path(f"shapes/masks/{index:03}.png"), mask)


if __name__ == "__main__":
    main()
