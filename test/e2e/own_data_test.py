"""Users' own tables, image folders and texts: training, and using the model without them."""

import array
import ast
import csv
import io
import json
import random
import shutil
import struct
import unittest
import zlib

from harness import SHARED_DIR, SOURCE_DIR, JobTest, write_npy

PENGUINS = SHARED_DIR / "data/penguins.csv"
UPDATER = "updater { type: kAdam learning_rate { type: kFixed base_lr: 0.03 } }\n"

PHOTOS_JOB = UPDATER + """\
name: "photos" train_epochs: 6 cluster { batch_shards: 2 }
neuralnet {
  layer { name: "data" type: kInput store_conf {
    path: "photos-in" shape: [3, 4, 4] batchsize: 6 shuffle: true hold_out: 0.25 skip_corrupt: true
    min_crop_area: 0.5 flip: true std_value: 255
    channel_mean: [0.5, 0.25, 0] channel_std: [1, 2, 4] } }
  layer { name: "conv" type: kConvolution convolution_conf { num_filters: 2 kernel: 3 } }
  layer { name: "fc" type: kInnerProduct }
  layer { type: kSoftmaxLoss }
}
"""

RENT_JOB = UPDATER + """\
name: "rent" train_steps: 300
neuralnet {
  layer { name: "data" type: kInput store_conf {
    path: "rent.csv" target_column: "rent" batchsize: 20 } }
  layer { name: "fit" type: kInnerProduct }
  layer { type: kEuclideanLoss }
}
"""

# Trained until its loss has settled, so that its text does not hang on rounding.
GPT_JOB = """\
name: "gpt" train_steps: 400
updater { type: kAdamW learning_rate { type: kFixed base_lr: 0.01 } }
neuralnet {
  unroll_len: 6
  layer { name: "data" type: kCharRNN char_rnn_conf {
    path: "text" unroll_len: 6 batchsize: 8 shuffle: true } }
  layer { name: "label" type: kRNNLabel }
  layer { type: kEmbedding srclayers: "data" embedding_conf { vocab_size: 12 feature_dim: 16 } }
  layer { name: "placed" type: kPositionEmbedding }
  layer { type: kInnerProduct innerproduct_conf { num_output: 48 } }
  layer { name: "looked" type: kAttention attention_conf { num_heads: 2 causal: true } }
  layer { type: kAdd srclayers: ["placed", "looked"] }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 12 } }
  layer { type: kSoftmaxLoss srclayers: ["scores", "label"] }
}
"""


def write_png(path, width, height, colour):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + bytes(value for x in range(width) for value in colour(x, y))
                    for y in range(height))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n"
                     + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
                     + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND"))


def read_npy(path):
    data = path.read_bytes()
    end = 10 + struct.unpack_from("<H", data, 8)[0]
    return ast.literal_eval(data[10:end].decode())["shape"], list(array.array("f", data[end:]))


class OwnData(JobTest):
    def predict(self, path, *options):
        run = self.succeed("predict", "job.conf", "--input", path, *options)
        return list(csv.DictReader(io.StringIO(run.stdout)))


class Tables(OwnData):
    @unittest.skipUnless(PENGUINS.exists(), "the reference data is absent")
    def test_penguins_as_they_are_and_as_spreadsheets_save_them(self):
        shutil.copy(SOURCE_DIR / "examples/table/penguins.conf", self.job)
        table = self.folder / "penguins.csv"
        shutil.copyfile(PENGUINS, table)
        expected = self.train("penguins")
        (result,) = self.metrics("penguins", "test")
        self.assertEqual(result["samples"], 69)
        self.assertGreaterEqual(result["accuracy"], 0.95)
        text = PENGUINS.read_text()
        german = text.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
        quoted = "".join('"' + line.replace(",", '"\t"') + '"\n\n' for line in text.splitlines())
        for name, form in {"german": "\ufeff" + german, "titled": "Penguins\n\n" + quoted}.items():
            table.write_bytes(form.encode())
            self.assertEqual(self.train(name), expected, name)

        table.write_text(text.replace("Gentoo", "Papua"))
        self.refuse(["train", "job.conf", "--resume"], "training classes", "Gentoo", "Papua")
        table.unlink()
        (self.folder / "new.csv").write_text(
            "sex,body_mass_g,flipper_length_mm,bill_depth_mm,bill_length_mm,island\n"
            "MALE,5700,230,16.3,50,Biscoe\n,3700,185,18.5,38,Torgersen\n")
        self.assertEqual([(row["input"], row["class"]) for row in self.predict("new.csv")],
                         [("new.csv:2", "Gentoo"), ("new.csv:3", "Adelie")])

    def test_a_number_is_predicted_in_its_own_units(self):
        self.job.write_text(RENT_JOB)
        rows = [f"{300 + 12 * area + 200 * (area % 3 == 0)},{area},{'no' if area % 3 else 'yes'}\n"
                for area in range(30, 50)]
        (self.folder / "rent.csv").write_text("rent,area,garden\n" + "".join(rows))
        self.train("rent")
        (self.folder / "rent.csv").unlink()
        (self.folder / "new.csv").write_text("area,garden\n40,yes\n")
        self.assertAlmostEqual(float(self.predict("new.csv")[0]["rent"]), 980, delta=1)
        predict = ["predict", "job.conf", "--input"]
        self.refuse([*predict, "new.csv", "--output", "./new.csv"], "being read")
        self.refuse([*predict, "new.csv", "--layer", "fat"], "'fit'")
        self.refuse([*predict, "old.csv"], "old.csv", "no such file")
        (self.folder / "out.csv").write_text("an earlier result")
        (self.folder / "new.csv").write_text("area,garden\n40,yes\n,no\n")
        self.refuse([*predict, "new.csv", "--output", "out.csv"], "new.csv:3", "'area'")
        self.assertEqual((self.folder / "out.csv").read_text(), "an earlier result")

    def test_new_numbers_are_matched_by_the_header_that_the_checkpoint_keeps(self):
        self.job.write_text(RENT_JOB.replace('target_column: "rent"', "shape: 2").replace(
            "kInnerProduct", "kInnerProduct innerproduct_conf { num_output: 2 }").replace(
            "kEuclideanLoss", "kSoftmaxLoss"))
        (self.folder / "rent.csv").write_text("dear,area,age\n0,1,4\n1,4,1\n")
        self.train("rent", "--steps", 30)
        (self.folder / "rent.csv").write_text("dear,age,area\n0,4,1\n1,1,4\n")
        resumed = self.train("rent", "--resume", "--steps", 40)
        (self.folder / "rent.csv").write_text("dear,area,age\n0,1,4\n1,4,1\n")
        self.assertEqual(resumed, self.train("unbroken", "--steps", 40))
        (self.folder / "rent.csv").unlink()
        for text in ("area,age\n4,1\n", "age,area\n1,4\n", "id,age,dear,area\nA,1,,4\n", "4,1\n"):
            (self.folder / "new.csv").write_text(text)
            self.assertEqual(self.predict("new.csv")[0]["class"], "1", text)
        self.edit_job("num_output: 2", "num_output: 3")
        self.assertEqual(self.predict("new.csv")[0]["class"], "1")
        self.refuse(["predict", "job.conf", "--input", "new.csv", "--set",
                     'neuralnet { layer { name: "fit" innerproduct_conf { num_output: 3 } } }'],
                    "'fit.weight' is 2x2", "3x2")

    def test_fewer_samples_than_workers(self):
        self.job.write_text(RENT_JOB.replace("batchsize: 20", "batchsize: 6 hold_out: 0.3"))
        (self.folder / "rent.csv").write_text("rent,area\n1,2\n3,4\n5,7\n")
        self.train("rent", "--steps", 2, "--workers", 3)
        self.assertEqual(self.metrics("rent", "test")[0]["samples"], 1)


class Photos(OwnData):
    def setUp(self):
        super().setUp()
        self.job.write_text(PHOTOS_JOB)
        draw = random.Random(0)
        for channel, name in enumerate(["=1+1", 'green, "bright"']):
            def colour(_x, _y, channel=channel):
                return [draw.randrange(60) + 190 * (c == channel) for c in range(3)]

            for number in range(8):
                write_png(self.folder / f"photos-in/{name}/{number}.png", 5 + number, 9, colour)
        (self.folder / "photos-in/=1+1/3b.jpg").write_text("not found")

    def test_the_bits_depend_on_neither_workers_threads_nor_a_resume(self):
        expected = self.train("one")
        threads = 'neuralnet { layer { name: "data" store_conf { decode_threads: 3 } } }'
        self.train("two", "--steps", 5, "--workers", 2, "--set", threads)
        self.assertEqual(self.train("two", "--resume"), expected)
        self.assertEqual(self.checkpoint_steps("two")[-1], 12)

    def test_classes_and_features_without_the_training_images(self):
        self.assertIn("3b.jpg", self.succeed("train", "job.conf").stderr)
        (self.folder / "photos-in").rename(self.folder / "new")
        rows = self.predict("new", "--top", 2)
        self.assertEqual([row["class"] for row in rows], ["'=1+1"] * 8 + ['green, "bright"'] * 8)
        self.assertAlmostEqual(float(rows[0]["probability"]), 1 - float(rows[0]["probability_2"]),
                               5)

        write_png(self.folder / "one.png", 4, 4, lambda x, y: [255, 51 * x, 51 * y])
        self.predict("one.png", "--layer", "data", "--output", "data.npy")
        shape, values = read_npy(self.folder / "data.npy")
        self.assertEqual(shape, (1, 3, 4, 4))
        for index, expected in {0: 0.5, 17: (0.2 - 0.25) / 2, 36: 0.2 / 4}.items():
            self.assertAlmostEqual(values[index], expected, 6)

        # The convolution's output is channels-last inside, and its filters first in a file.
        write_npy(self.folder / "one.npy", (4, 4, 3),
                  [value for y in range(4) for x in range(4) for value in (255, 51 * x, 51 * y)],
                  "h")
        self.predict("one.npy", "--layer", "conv", "--output", "conv.npy")
        shape, features = read_npy(self.folder / "conv.npy")
        self.assertEqual(shape, (1, 2, 2, 2))
        weights = self.checkpoint("photos")
        top_right = weights["conv.bias"][0] + sum(
            weights["conv.weight"][9 * c + 3 * y + x] * values[16 * c + 4 * y + x + 1]
            for c in range(3) for y in range(3) for x in range(3))
        self.assertAlmostEqual(features[1], top_right, 5)

    def test_a_test_and_a_benchmark_need_no_training_images(self):
        self.edit_job("type: kInput", "type: kInput include: kTrain")
        self.edit_job("hold_out: 0.25", "")
        self.edit_job('  layer { name: "conv"', """layer { name: "data" type: kInput include: kTest
            store_conf { path: "later" batchsize: 3 std_value: 255 channel_mean: [0.5, 0.25, 0]
                         channel_std: [1, 2, 4] } } layer { name: "conv" """)
        green = 'green, "bright"'
        shutil.copytree(self.folder / "photos-in" / green, self.folder / "later" / green)
        self.train("photos")
        shutil.rmtree(self.folder / "photos-in")
        result = json.loads(self.succeed("test", "job.conf").stdout)
        self.assertEqual((result["samples"], result["accuracy"]), (8, 1))
        self.edit_job("kInnerProduct", "kInnerProduct innerproduct_conf { num_output: 2 }")
        self.succeed("bench", "job.conf", "--seconds", 0)

    def test_another_tools_weights_load_by_name_and_the_rest_is_reported(self):
        tensors = {"conv.weight": ("F16", [2, 3, 3, 3], struct.pack("<e", 0.5) * 54),
                   "conv.bias": ("BF16", [2], b"\x80\x3f\x00\xc0"),
                   "fc.bias": ("F64", [5], bytes(40)),
                   "bn.num_batches_tracked": ("I64", [], bytes(8))}
        header, body = {}, b""
        for name, (dtype, shape, data) in tensors.items():
            header[name] = {"dtype": dtype, "shape": shape,
                            "data_offsets": [len(body), len(body) + len(data)]}
            body += data
        text = json.dumps(header).encode()
        (self.folder / "other.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + body)
        self.job.write_text(PHOTOS_JOB + 'checkpoint_path: "other.safetensors"')
        self.assertEqual(len(self.predict("photos-in", "--layer", "conv")[0]), 1 + 8)
        self.refuse(["predict", "job.conf", "--input", "photos-in"], "fc.weight", "fc.bias")
        report = self.succeed("train", "job.conf", "--steps", 0).stderr
        for line in ["Loaded 2 parameters", "another shape: fc.bias (5 there, 2 here)",
                     "afresh: fc.weight, fc.bias"]:
            self.assertIn(line, report)
        self.assertNotIn("num_batches_tracked", report)
        weights = self.checkpoint("photos")
        self.assertEqual(set(weights["conv.weight"]), {0.5})
        self.assertEqual(list(weights["conv.bias"]), [1, -2])


class Transformers(OwnData):
    def generate(self, *options):
        return self.succeed("generate", "job.conf", *options).stdout

    def test_text_goes_on_past_the_context_and_stays_utf8(self):
        self.job.write_text(GPT_JOB)
        (self.folder / "text").write_text("aéab€" * 50, encoding="utf-8")
        self.train("gpt")
        self.assertEqual(self.generate("--prompt", "aéab", "--length", 20, "--temperature", 0),
                         "aéab€" * 3 + "a\n")
        self.assertEqual(self.generate("--prompt", "aéab", "--length", 1, "--top-k", 1), "aéab€\n")
        wild = self.generate("--prompt", "a", "--temperature", 100)  # It is decoded strictly.
        self.assertGreater(len(set(wild)), 5)
        self.assertNotIn("\ufffd", wild)

    def test_token_ids_in_and_out(self):
        self.job.write_text(GPT_JOB.replace('"text"', '"ids.npy"'))
        write_npy(self.folder / "ids.npy", (200,), [3, 11, 0, 7] * 50, "h")
        self.train("gpt")
        self.assertEqual(self.generate("--tokens", "11 0", "--length", 7, "--temperature", 0),
                         "11 0 7 3 11 0 7 3 11\n")
        self.refuse(["generate", "job.conf", "--tokens", "12"], "0 to 11")
        self.refuse(["generate", "job.conf", "--prompt", "a"], "--tokens")
        write_npy(self.folder / "new.npy", (2, 3), [3, 11, 0, 7, 3, 11], "h")
        self.predict("new.npy", "--output", "next.npy")
        shape, values = read_npy(self.folder / "next.npy")
        self.assertEqual(shape, (2, 3, 12))
        rows = [values[first:first + 12] for first in range(0, 72, 12)]
        self.assertEqual([row.index(max(row)) for row in rows], [11, 0, 7, 3, 11, 0])


if __name__ == "__main__":
    unittest.main()
