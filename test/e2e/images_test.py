"""Image files of each format reach the net as the pixels that Pillow reads, or are refused."""

import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "formats"))

from peers import PeerTest, need

need(["numpy", "PIL"], "LIONET_ONNX_PYTHON", "pip install numpy pillow")

import numpy as np  # noqa: E402
from PIL import Image, ImageOps  # noqa: E402

SIDE = 20
JOB = """\
train_steps: 1
updater { type: kSGD learning_rate { type: kFixed base_lr: 1e-9 } }
neuralnet {
  layer { name: "data" type: kInput store_conf { path: "train" shape: [3, 20, 20] batchsize: 2 } }
  layer { name: "scores" type: kInnerProduct }
  layer { name: "loss" type: kSoftmaxLoss }
}
"""
NOISE = np.random.default_rng(0).integers(0, 256, [SIDE, SIDE, 4], np.uint8)
RGBA = Image.fromarray(NOISE)
RGB = RGBA.convert("RGB")

# An ending, Pillow's modes, and its options.
KINDS = [
    ("jpg", "L RGB CMYK", {}),
    ("jpg", "RGB", {"progressive": True, "subsampling": 0}),
    ("png", "1 L LA P RGB RGBA", {}),
    ("bmp", "1 L P RGB RGBA", {}),
    ("webp", "RGB RGBA", {"lossless": True}),
    ("webp", "RGB RGBA", {"quality": 70}),
    ("tif", "1 L LA P RGB RGBA CMYK", {}),
    ("tif", "RGB", {"big_tiff": True}),
    ("tif", "1", {"compression": "group4"}),
    ("tif", "L RGB YCbCr", {"compression": "jpeg"}),
    *(("tiff", "P RGBA", {"compression": codec, "strip_size": 240})
      for codec in ["tiff_lzw", "tiff_adobe_deflate", "packbits"]),
]
SEVERAL = {"save_all": True, "append_images": [ImageOps.flip(RGB)]}


def shown(path):
    """As a viewer shows it, [3, height, width]."""
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored).convert("RGBA")
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image))[..., :3].transpose(2, 0, 1)


class Images(PeerTest):
    def setUp(self):
        super().setUp()
        self.job.write_text(JOB)
        for name in "ab":
            self.save(RGB, f"train/{name}/0.png")
        self.succeed("train", "job.conf")

    def save(self, image, name, **options):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, **options)
        return path

    def save_kinds(self, folder):
        return [self.save(RGBA.convert(mode) if "A" in mode else RGB.convert(mode),
                          f"{folder}/{number:02}-{mode}.{ending}", **options)
                for number, (ending, modes, options) in enumerate(KINDS) for mode in modes.split()]

    def seen(self):
        self.succeed("predict", "job.conf", "--input", "new", "--layer", "data",
                     "--output", "seen.npy")
        return np.load(self.folder / "seen.npy").reshape(-1, 3, SIDE, SIDE)

    def assert_seen_as_shown(self):
        paths = sorted((self.folder / "new").iterdir())
        for path, ours in zip(paths, self.seen(), strict=True):
            with self.subTest(path.name):
                np.testing.assert_array_equal(ours, shown(path))

    def test_every_kind_has_pillows_pixels(self):
        self.save_kinds("new")
        for ending in ["png", "tif", "webp"]:
            self.save(RGB, f"new/several.{ending}", **SEVERAL)
        self.assert_seen_as_shown()

    def test_every_format_is_turned_upright(self):
        exif = Image.Exif()
        for orientation in range(1, 9):
            exif[0x0112] = orientation
            for ending in ["jpg", "png", "tif", "webp"]:
                self.save(RGB, f"new/{orientation}.{ending}", exif=exif, xmp=b"<x/>")
        self.assert_seen_as_shown()

    def test_sixteen_bits_keep_their_depth_through_scaling(self):
        deep = np.random.default_rng(1).integers(0, 4096, [50, 50], np.uint16)
        self.save(Image.fromarray(deep), "new/a.png")
        self.save(Image.fromarray(deep), "new/b.tif", compression="tiff_lzw", tiffinfo={317: 2})
        self.save(Image.fromarray(deep.astype(">u2")), "new/c.tif")
        exact = Image.fromarray(deep.astype("f4")).resize([SIDE, SIDE], Image.Resampling.BILINEAR)
        # Each of the two passes rounds to a level.
        self.assertLessEqual(abs(self.seen() * 257 - np.asarray(exact)).max(), 1)

    def test_a_truncated_file_of_any_kind_is_corrupt(self):
        paths = self.save_kinds("whole")
        for path in paths:
            content = path.read_bytes()
            for size in [20, len(content) // 2, len(content) - 20]:
                (self.folder / f"train/a/{size}-{path.name}").write_bytes(content[:size])
        run = self.succeed("train", "job.conf", "--overwrite", "--set",
                           'neuralnet { layer { name: "data" store_conf { skip_corrupt: true } } }')
        self.assertIn(f"skipped {3 * len(paths)} corrupt images", run.stderr)

    def test_what_is_not_read_is_named(self):
        self.save(RGB.convert("F"), "depth.tif")
        self.refuse(["predict", "job.conf", "--input", "depth.tif"], "depth.tif", "32-bit floats")
        for name in ["new/0.png", "new/1.gif", "new/2.gif"]:
            self.save(RGB, name)
        self.refuse(["predict", "job.conf", "--input", "new"], "2 files (.gif)")
        self.refuse(["predict", "job.conf", "--input", "new/1.gif"], "it is GIF")


if __name__ == "__main__":
    unittest.main()
