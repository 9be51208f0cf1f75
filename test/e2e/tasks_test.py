"""Whole tasks from a job file: masks, tables of images, forecasts and embedded categories."""

import array
import csv
import json
import random
import re
import struct
import subprocess
import sys
import unittest
import zlib

from harness import SOURCE_DIR, JobTest
from table_jobs import TableTest, store

UPDATER = "updater { type: kAdam learning_rate { type: kFixed base_lr: 0.05 } }\n"


def write_grey(path, rows):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    path.parent.mkdir(parents=True, exist_ok=True)
    header = struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 0, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + bytes(row) for row in rows))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + pixels)
                     + chunk(b"IEND"))


def read_grey(path):
    """The rows of a PNG file of 8-bit grey."""
    data, packed, at = path.read_bytes(), b"", 8
    width, height, bits, kind = struct.unpack_from(">IIBB", data, 16)
    assert (bits, kind) == (8, 0)
    while at < len(data):
        (size,) = struct.unpack_from(">I", data, at)
        packed += data[at + 8:at + 8 + size] * (data[at + 4:at + 8] == b"IDAT")
        at += size + 12
    raw, rows, above = zlib.decompress(packed), [], [0] * (width + 1)
    for y in range(height):
        way, *line = raw[y * (width + 1):(y + 1) * (width + 1)]
        row = [0]
        for x, byte in enumerate(line):
            near = row[x], above[x + 1], above[x]
            paeth = min(near, key=lambda one, near=near: abs(near[0] + near[1] - near[2] - one))
            row.append((byte + [0, near[0], near[1], (near[0] + near[1]) // 2, paeth][way]) % 256)
        rows.append((above := row)[1:])
    return rows


def square(side, seed):
    """A mask of 0 and 255, whose edges lie at multiples of a quarter of its side."""
    left, top = (random.Random(seed + axis).randrange(3) * side // 4 for axis in (0, 100))
    return [[255 * (left <= x < left + side // 2 and top <= y < top + side // 2)
             for x in range(side)] for y in range(side)]


class Masks(JobTest):
    """The object is the bright part of each image."""

    def setUp(self):
        super().setUp()
        for number in range(12):
            self.write_pair(f"{number}", square(8, number))
        self.job.write_text('name: "job" train_steps: 40 ' + UPDATER + """neuralnet {
            layer { name: "data" type: kInput store_conf {
              path: "images" mask_path: "masks" shape: [1, 8, 8] mean_value: 120 std_value: 80
              batchsize: 4 hold_out: 0.25 flip: true } }
            layer { type: kConvolution convolution_conf { kernel: 1 } }
            layer { type: kSoftmaxLoss } }""")

    def write_pair(self, name, mask, images="images", masks="masks"):
        write_grey(self.folder / f"{images}/{name}.png",
                   [[200 if x else 40 for x in row] for row in mask])
        write_grey(self.folder / f"{masks}/{name}_mask.png", mask)

    def test_predicted_masks_are_files_of_each_images_size_and_replace_no_others(self):
        self.train("job")
        self.write_pair("deep/same", square(8, 20), "new", "truth")
        self.write_pair("wide", [[0] * 16 + [255] * 16] * 12, "new", "truth")
        for _ in range(2):
            self.succeed("predict", "job.conf", "--input", "new", "--output", "found")
        for name in ["deep/same", "wide"]:
            self.assertEqual(read_grey(self.folder / f"found/{name}.png"),
                             read_grey(self.folder / f"truth/{name}_mask.png"))
        self.succeed("predict", "job", "--input", "new/wide.png", "--output", "one.png")
        self.assertEqual((self.folder / "one.png").read_bytes(),
                         (self.folder / "found/wide.png").read_bytes())
        line = json.loads(self.succeed("test", "job", "--input", "new", "--labels", "truth").stdout)
        self.assertEqual((line["samples"], line["accuracy"]), (2, 1))

        predict = ["predict", "job.conf", "--input", "new"]
        self.refuse(predict, "name a folder")
        self.refuse([*predict, "--output", "masks"], "taken for data")
        self.refuse([*predict, "--output", "new/found"], "taken for data")
        self.refuse([*predict, "--output", "two.png"], "2 masks")
        (self.folder / "truth/wide_mask.png").rename(self.folder / "truth/wide.png")
        self.refuse([*predict, "--output", "truth"], "no earlier prediction")
        self.refuse(["test", "job", "--input", "new"], "--labels")

    def test_a_table_of_images_reads_another_from_the_folder_of_its_name(self):
        for part, names in [("train", range(8)), ("test", range(2))]:
            for name in names:
                bright = (name + (part == "test")) % 2
                write_grey(self.folder / f"{part}_images/{name}.png", [[200 * bright]])
            (self.folder / f"{part}.csv").write_text("id,tone\n" + "".join(
                f"{name},{['dark', 'light'][(name + (part == 'test')) % 2]}\n" for name in names))
        self.job.write_text('name: "job" train_steps: 30 ' + UPDATER + """neuralnet {
            layer { type: kInput store_conf {
              path: "train.csv" image_column: "id" image_path: "train_images" label_column: "tone"
              shape: [1, 1, 1] mean_value: 100 std_value: 100 batchsize: 4 } }
            layer { type: kInnerProduct } layer { type: kSoftmaxLoss } }""")
        self.train("job")
        for given in ["test.csv", "test_images"]:
            lines = self.succeed("predict", "job", "--input", given, "--top", 1).stdout.split()[1:]
            self.assertEqual([line.split(",")[:2] for line in lines],
                             [["test_images/0.png", "light"], ["test_images/1.png", "dark"]])
        self.assertIn('"accuracy":1', self.succeed("test", "job", "--input", "test.csv").stdout)


class Tables(TableTest):
    def test_validation_and_the_test_are_pinned_as_two_parts(self):
        self.edit_job("hold_out: 0.2", "hold_out: 0.2 test_hold_out: 0.1")
        self.train("job")
        self.assertEqual(self.metrics("job", "val")[-1]["samples"], 20)
        wanted = self.scored()
        self.assertEqual(wanted[1], 10)
        self.write_table(sorted(self.rows))
        self.assertEqual(self.scored(), wanted)
        self.refuse(["train", "job.conf", "--resume", *store("test_hold_out: 0.2")],
                    "test_hold_out: 0.1")

    def test_an_embedding_learns_each_of_many_categories_on_any_number_of_workers(self):
        liked = [random.Random(user).choice("ab") for user in range(300)]
        (self.folder / "table.csv").write_text("user,y\n" + "".join(
            f"u{row % 300},{liked[row % 300]}\n" for row in range(2400)))
        self.edit_job("batchsize: 10", "batchsize: 200")
        options = ["--steps", 60, "--set", "cluster { batch_shards: 2 }"]
        alone = self.train("job", *options)
        self.assertEqual(len(alone["data.user"]), 301 * 16)
        self.assertEqual(len(alone["hidden.weight"]), 8 * 16)
        self.assertEqual(self.metrics("job", "test")[-1]["accuracy"], 1)
        self.assertEqual(self.train("two", "--workers", 2, *options), alone)
        (self.folder / "new.csv").write_text("user\nu7\nstranger\n")
        run = self.succeed("predict", "job", "--input", "new.csv", "--layer", "data",
                           "--output", "x.npy")
        self.assertIn("1 value for no category", run.stderr)
        rows = array.array("f", (self.folder / "x.npy").read_bytes()[-2 * 16 * 4:])
        place = 1 + sorted(f"u{user}" for user in range(300)).index("u7")
        self.assertEqual(rows, alone["data.user"][16 * place:][:16] + alone["data.user"][:16])


class Examples(JobTest):
    def run_example(self, job):
        """Returns what training printed, and the line of its test."""
        job = SOURCE_DIR / "examples" / job
        subprocess.run([sys.executable, job.with_name("make_data.py")], cwd=self.folder, check=True)
        self.job.write_text(job.read_text())
        run = self.succeed("train", "job.conf", "--workspace", "job")
        return run.stderr, self.metrics("job", "test")[-1]

    def test_the_forecast_beats_repeating_the_last_value_in_the_files_units(self):
        printed, line = self.run_example("forecast/sales.conf")
        self.succeed("predict", "job", "--input", "sales.csv", "--output", "forecast.csv")
        rows = list(csv.reader((self.folder / "sales.csv").read_text().splitlines()))
        header, *forecasts = csv.reader((self.folder / "forecast.csv").read_text().splitlines())
        self.assertEqual(header, ["input", *(f"sales+{day}" for day in range(1, 8))])
        # The four shops' rows take turns, and the test has the last windows that have answers.
        ours, repeating = [], []
        for source, *days in forecasts:
            last = int(source.rpartition(":")[2]) - 1
            if len(rows) - 28 - line["samples"] <= last < len(rows) - 28:
                for day, forecast in enumerate(days, 1):
                    ours.append(abs(float(forecast) - float(rows[last + 4 * day][2])))
                    repeating.append(abs(float(rows[last][2]) - float(rows[last + 4 * day][2])))
        self.assertEqual(len(ours), 7 * line["samples"])
        self.assertAlmostEqual(sum(ours) / len(ours), line["mae"], delta=0.01)
        self.assertLess(sum(ours), sum(repeating) / 2)
        self.assertLess(2 * line["mae"], float(re.search(r"has a mae of ([\d.]+)", printed)[1]))

    def test_each_of_a_pictures_labels_is_found(self):
        _, line = self.run_example("multi-label/shapes.conf")
        self.assertGreater(line["f1"], 0.95)
        header = self.succeed("predict", "job", "--input", "shapes/0000.png").stdout.split()[0]
        self.assertEqual(header, "input,cross,disc,frame,triangle")


if __name__ == "__main__":
    unittest.main()
