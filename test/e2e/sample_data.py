"""Makes up data of the right format and shape for the inputs that a job's text names."""

import array
import math
import random
import re
import string
import struct
import zlib

from harness import write_idx

RECORDS = 12
LETTERS = string.ascii_lowercase + " \n"


def delimited(tag, body):
    """A protobuf field of bytes."""
    length, size = bytearray(), len(body)
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([tag, *length, size]) + body


def write_kvfile(path, records):
    parts = [part for index, record in enumerate(records) for part in [b"%d" % index, record]]
    path.write_bytes(b"".join(struct.pack("<Q", len(part)) + part for part in parts))


def write_store(settings, missing):
    sizes = " ".join(re.findall(r"\bshape\s*:\s*(\[.*?\]|\d+)", settings))
    shape = [int(size) for size in re.findall(r"\d+", sizes)]
    size = math.prod(shape)
    draw = random.Random(0)
    labels = [index % 10 for index in range(RECORDS)]
    if path := missing.get("path"):
        if '"idx"' in settings:
            write_idx(path, [RECORDS, *shape], draw.randbytes(RECORDS * size))
        else:
            write_kvfile(path, [bytes([0x10, label]) + delimited(0x1A, draw.randbytes(size))
                                for label in labels])
    if path := missing.get("label_path"):
        write_idx(path, [RECORDS], labels)
    if path := missing.get("mean_file"):
        write_kvfile(path, [delimited(0x22, array.array("f", [127.5] * size).tobytes())])


def write_photos(folder):
    """PNG files of noise, in three classes."""
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    draw = random.Random(0)
    for index in range(2 * RECORDS):
        width, height = 40 + index, 40
        rows = b"".join(b"\0" + draw.randbytes(3 * width) for _ in range(height))
        path = folder / f"class{index % 3}/{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\x89PNG\r\n\x1a\n"
                         + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
                         + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND"))


def write_text(missing, settings=""):
    if (path := missing.get("path")) and "kUint16" in settings:
        path.write_bytes(array.array("H", random.Random(0).choices(range(256), k=10000)))
    elif path:
        path.write_text("".join(random.Random(0).choices(LETTERS, k=20000)))
    if path := missing.get("vocab_path"):
        path.write_text(LETTERS)


def write_inputs(job_text, folder):
    """Writes each input file that is not yet there. An absolute path, too, lies under `folder`."""
    text = re.sub("#.*", "", job_text)
    for name in re.findall(r'let photos: "(.*?)"', text):
        write_photos(folder / name)
    for block, settings in re.findall(r"(store_conf|char_rnn_conf)\s*:?\s*{(.*?)}", text, re.S):
        paths = {field: folder / name.lstrip("/")
                 for field, name in re.findall(r'(\w*path|mean_file)\s*:\s*"(.*?)"', settings)}
        missing = {field: path for field, path in paths.items() if not path.exists()}
        for path in missing.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        if block == "store_conf" and not re.search(r"type: kText\b", text):
            write_store(settings, missing)
        else:
            write_text(missing, settings)
