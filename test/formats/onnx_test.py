"""`lionet export`: onnx.checker accepts its files, and ONNX Runtime answers as `lionet predict`."""

import csv
import json
import os
import re
import shutil
import struct
import subprocess
import unittest

from peers import FULL_SIZE, PeerTest, need

need(["onnx", "onnxruntime", "PIL"], "LIONET_ONNX_PYTHON", "install them with pip")

import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402
from harness import SHARED_DIR, SOURCE_DIR  # noqa: E402
from PIL import Image  # noqa: E402
from sample_data import write_inputs  # noqa: E402
from uninstalled import pkg_config_environment  # noqa: E402

EXAMPLES = SOURCE_DIR / "examples"
PENGUINS = SHARED_DIR / "data/penguins.csv"
QUICK_EXAMPLES = ["char-gpt/small", "char-rnn/gru", "fashion-mnist/lenet",
                  "fashion-mnist/resnet-small", "regression/regression"]

VIEWS_JOB = """
train_steps: 2
updater { type: kSGD learning_rate { type: kFixed base_lr: 0.1 } }
neuralnet {
  layer { type: kInput store_conf { %s batchsize: 4 std_value: 255 }
          augment_conf { test_flip: true test_shift: %d } }
  layer { type: %s }
  layer { type: kSoftmaxLoss }
}"""

# After an input "data" of 4x7x6, and before a classifier. "last" is compared too.
IMAGE_NETS = {
    "windows": """
      layer { type: kImagePreprocess rgbimage_conf { cropsize: 5 mirror: true scale: 0.5 } }
      layer { type: kConvolution convolution_conf {
        num_filters: 6 groups: 2 kernel_x: 3 kernel_y: 2 pad_x: 2 pad_y: 1 dilation: 2 } }
      layer { type: kLRN lrn_conf { local_size: 3 alpha: 0.5 knorm: 2 } }
      layer { type: kAvgPool pooling_conf { kernel: 3 stride: 2 pad: 1 round_up: true } }
      layer { type: kTransposedConvolution convolution_conf {
        num_filters: 4 groups: 2 stride: 2 pad: 1 output_pad: 1 } }
      layer { type: kCudnnPool pooling_conf { pool: AVG kernel: 3 stride: 1 pad: 1 } }
      layer { name: "wide" type: kResize resize_conf { height: 9 width: 5 } }
      layer { name: "lrn" type: kWithinChannelLRN srclayers: "wide"
              lrn_conf { local_size: 3 } }
      layer { type: kScale srclayers: "lrn" }
      layer { name: "last" type: kMaxPool pooling_conf { kernel: 2 round_up: true } }""",
    "joins": """
      layer { name: "a" type: kConvolution convolution_conf { num_filters: 3 kernel: 1 } }
      layer { name: "b" type: kSiLU }
      layer { name: "both" type: kConcate srclayers: ["b", "data"]
              concate_conf { concate_dim: 1 } }
      layer { name: "peak" type: kMaxPool pooling_conf { global: true } }
      layer { name: "mean" type: kAvgPool srclayers: "both" pooling_conf { global: true } }
      layer { type: kEltwise srclayers: ["both", "peak", "mean"] eltwise_conf { operation: PROD } }
      layer { type: kLayerNorm layernorm_conf { axis: 1 } }
      layer { type: kGather gather_conf { axis: 2 index: [4, 0, 2] } }
      layer { type: kLeakyReLU }
      layer { name: "last" type: kSoftmax softmax_conf { axis: 1 } }""",
    "patches": """
      layer { type: kReshape reshape_conf { shape: [12, 14] } }
      layer { type: kTranspose transpose_conf { order: [2, 1] } }
      layer { type: kPositionEmbedding }
      layer { type: kInnerProduct innerproduct_conf { num_output: 12 last_axis: true } }
      layer { name: "mixed" type: kAttention attention_conf { num_heads: 2 } }
      layer { type: kMatMul srclayers: ["mixed", "mixed"] matmul_conf { transpose_a: true } }
      layer { name: "last" type: kGELU }""",
    "indices": """
      layer { name: "flat" type: kInnerProduct innerproduct_conf { num_output: 5 } }
      layer { name: "best" type: kArgSort argsort_conf { topk: 2 } }
      layer { name: "last" type: kGather srclayers: ["flat", "best"] }""",
    "volumes": """
      layer { type: kReshape reshape_conf { shape: [2, 2, 7, 6] } }
      layer { type: kConvolution convolution_conf { num_filters: 2 kernel: 2 } }
      layer { type: kReshape reshape_conf { shape: [3, -1] } }
      layer { type: kConvolution convolution_conf { num_filters: 2 dimensions: 1 stride: 2 } }
      layer { name: "last" type: kSTanh }""",
}
IMAGE_JOB = """
train_steps: 2 updater { type: kSGD learning_rate { type: kFixed } }
neuralnet {
  layer { name: "data" type: kInput store_conf {
    path: "x.npy" label_path: "y.npy" batchsize: 4 mean_file: "mean.npy" std_value: 2
    channel_mean: [0.1, 0.2, 0.3, 0.4] channel_std: [1, 2, 3, 4] } }
  %s
  layer { type: kInnerProduct innerproduct_conf { num_output: 3 } }
  layer { type: kSoftmaxLoss }
}"""

# Classifies sequences of 5 tokens.
SEQUENCE_JOB = """
train_steps: 2 updater { type: kSGD learning_rate { type: kFixed } }
neuralnet {
  unroll_len: 5
  layer { name: "data" type: kInput store_conf { path: "x.npy" label_path: "y.npy" batchsize: 4 } }
  layer { name: "now" type: kEmbedding embedding_conf { vocab_size: 7 feature_dim: 6 } }
  layer { name: "before" type: kEmbedding srclayers: "data" shift: 1
          embedding_conf { vocab_size: 7 feature_dim: 6 } }
  layer { name: "hot" type: kOneHot srclayers: "data" onehot_conf { vocab_size: 7 } }
  layer { name: "cell" type: kLSTM lstm_conf { dim_hidden: 6 } }
  layer { name: "packed" type: kConcate srclayers: ["now", "before", "cell"] shift: [0, 0, 2]
          concate_conf { concate_dim: 1 } }
  layer { name: "mixed" type: kAttention srclayers: ["packed", "data"]
          attention_conf { num_heads: 2 padding_index: 0 } }
  layer { type: kInnerProduct unroll_len: 1 unroll_conn_type: kUnrollFirstToLast
          innerproduct_conf { num_output: 3 } }
  layer { type: kSoftmaxLoss unroll_len: 1 }
}"""

# Classifies series of 2 channels and 5 steps.
SERIES_JOB = """
train_steps: 2 updater { type: kSGD learning_rate { type: kFixed } }
neuralnet {
  layer { name: "data" type: kInput store_conf { path: "x.npy" label_path: "y.npy" batchsize: 4 } }
  layer { name: "steps" type: kGather unroll_len: 5 gather_conf { axis: 2 } }
  layer { type: kGRU unroll_len: 5 gru_conf { dim_hidden: 6 } }
  layer { type: kInnerProduct unroll_conn_type: kUnrollFirstToLast
          innerproduct_conf { num_output: 3 } }
  layer { type: kSoftmaxLoss }
}"""

TABLE_JOB = """
train_steps: 2 updater { type: kSGD learning_rate { type: kFixed } }
neuralnet {
  layer { name: "data" type: kInput store_conf { path: "table.csv" batchsize: 4 %s } }
  layer { type: kInnerProduct }
  layer { type: %s }
}"""

SEVERAL_JOB = """
train_steps: 2 updater { type: kSGD learning_rate { type: kFixed } }
neuralnet {
  layer { name: "y" type: kInput store_conf { path: "all.npz" batchsize: 4
    mean_value: 10 std_value: 2 channel_mean: [1, 2] channel_std: [1, 3] } }
  layer { name: "ids" type: kInput store_conf { path: "all.npz" batchsize: 4 } }
  layer { name: "x" type: kInput store_conf { path: "all.npz" batchsize: 4 std_value: 2 } }
  layer { name: "word" type: kEmbedding srclayers: "ids"
          embedding_conf { vocab_size: 7 feature_dim: 2 } }
  layer { type: kConcate srclayers: ["word", "x"] concate_conf { concate_dim: 1 } }
  layer { name: "fit" type: kInnerProduct innerproduct_conf { num_output: 2 } }
  layer { type: kEuclideanLoss srclayers: ["fit", "y"] }
}"""


class Export(PeerTest):
    def setUp(self):
        super().setUp()
        self.draw = np.random.default_rng(0)

    def exported(self, *options):
        self.run_without_device("export", "job.conf", "--output", "net.onnx", *options)
        path = str(self.folder / "net.onnx")
        onnx.checker.check_model(path, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])

    def compare(self, *options, scale=1.0, tokens=7):
        """On batches of two sizes, neither of which the job has."""
        session = self.exported(*options)
        (port,) = session.get_inputs()
        self.assertEqual(port.shape[0], "batch")
        self.assertEqual(session.get_outputs()[0].shape[0], "batch")
        shape = [3, *port.shape[1:]]
        records = (self.draw.integers(tokens, size=shape) if "int64" in port.type
                   else self.draw.random(shape, np.float32) * np.float32(scale))
        ours = self.predict("job.conf", records, *options)
        self.assert_agree(ours, session.run(None, {"input": records})[0])
        self.assert_agree(ours[:1], session.run(None, {"input": records[:1]})[0])

    def train_on(self, job, records):
        self.job.write_text(job)
        np.save(self.folder / "x.npy", records)
        np.save(self.folder / "y.npy", np.arange(len(records)) % 3)
        self.succeed("train", "job.conf", "--overwrite")

    def test_every_op_of_a_feed_forward_net(self):
        np.save(self.folder / "mean.npy", self.draw.random([1, 4, 7, 6], np.float32))
        for name, layers in IMAGE_NETS.items():
            with self.subTest(name):
                self.train_on(IMAGE_JOB % layers, self.draw.random([8, 4, 7, 6], np.float32))
                self.compare(scale=8)
                self.compare("--layer", "last", scale=8)

    def test_views_and_each_pixels_probabilities(self):
        for folder, shape, levels in [("images", [5, 6, 3], 256), ("masks", [5, 6], 3)]:
            (self.folder / folder).mkdir()
            for index in range(4):
                pixels = self.draw.integers(levels, size=shape, dtype=np.uint8)
                Image.fromarray(pixels).save(self.folder / folder / f"{index}.png")
        for job in [VIEWS_JOB % ('path: "x.npy" label_path: "y.npy"', 1, "kInnerProduct "
                                 "innerproduct_conf { num_output: 3 }"),
                    VIEWS_JOB % ('path: "images" mask_path: "masks"', 0, "kConvolution "
                                 "convolution_conf { pad: 1 }")]:
            self.train_on(job, self.draw.random([8, 3, 5, 6], np.float32))
            self.compare(scale=255)

    def test_sequences_with_shifts_and_padding(self):
        self.train_on(SEQUENCE_JOB, self.draw.integers(7, size=[8, 5]))
        self.compare()
        self.compare("--layer", "mixed")

    def test_a_series_of_numbers_enters_a_cell_step_by_step(self):
        records = self.draw.random([8, 2, 5], np.float32)
        self.train_on(SERIES_JOB, records)
        np.testing.assert_array_equal(self.predict("job.conf", records, "--layer", "steps"),
                                      records.transpose(0, 2, 1))
        self.compare()

    def test_a_table_is_standardised_inside_and_its_columns_are_named(self):
        rows = [(1000 + 90 * i, "ab"[i % 2], 50 + i * i, ["no", "yes"][i > 3]) for i in range(8)]
        (self.folder / "table.csv").write_text(
            "mass,kind,price,sold\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
        records = np.array([[row[0], row[1] == "a", row[1] == "b"] for row in rows], np.float32)
        for columns, loss, names in [
            ('target_column: "price" ignore_column: "sold"', "kEuclideanLoss",
             {"targets": "price"}),
            ('label_column: "sold" ignore_column: "price"', "kSigmoidLoss", {"classes": "no\nyes"}),
        ]:
            with self.subTest(loss):
                self.job.write_text(TABLE_JOB % (columns, loss))
                self.succeed("train", "job.conf", "--overwrite")
                self.succeed("predict", "job.conf", "--input", "table.csv", "--output", "out.npy")
                session = self.exported()
                self.assert_agree(np.load(self.folder / "out.npy"),
                                  session.run(None, {"input": records})[0])
                self.assertEqual(session.get_modelmeta().custom_metadata_map,
                                 {"columns": "mass\nkind=a\nkind=b", **names})

    def test_several_inputs_go_by_name_and_targets_keep_their_units(self):
        self.job.write_text(SEVERAL_JOB)
        inputs = {"ids": self.draw.integers(7, size=[8, 1]),
                  "x": self.draw.random([8, 3], np.float32)}
        np.savez_compressed(self.folder / "all.npz", y=self.draw.random([8, 2]), **inputs)
        self.succeed("train", "job.conf")
        self.succeed("predict", "job.conf", "--input", "all.npz", "--output", "out.npy")
        session = self.exported()
        self.assertEqual([port.name for port in session.get_inputs()], ["ids", "x"])
        (answer,) = session.run(None, inputs)
        self.assert_agree(np.load(self.folder / "out.npy"), answer)
        (scaled,) = self.exported("--layer", "fit").run(None, inputs)
        self.assert_agree(answer, scaled * [2, 6] + [12, 14])
        self.assertEqual([port.name for port in self.exported("--layer", "x").get_inputs()],
                         ["input"])

    def test_large_targets_are_doubles_and_missing_numbers_are_filled(self):
        masses = [1, 2, np.nan, 9]
        (self.folder / "table.csv").write_text("mass,time\n" + "".join(
            f"{mass},{1_700_000_000 + 7 * row}\n" for row, mass in enumerate(masses)))
        self.job.write_text(TABLE_JOB % ('target_column: "time" missing: kFill', "kEuclideanLoss"))
        self.succeed("train", "job.conf")
        self.succeed("predict", "job.conf", "--input", "table.csv", "--output", "out.npy")
        (answer,) = self.exported().run(None, {"input": np.float32(masses)[:, None]})
        self.assertEqual(answer.dtype, np.float64)
        self.assert_agree(np.load(self.folder / "out.npy"), answer)

    @unittest.skipUnless(PENGUINS.exists(), "there is no ../shared/data/penguins.csv")
    def test_the_table_example_is_fed_by_its_named_columns(self):
        shutil.copy(EXAMPLES / "table/penguins.conf", self.job)
        shutil.copy(PENGUINS, self.folder)
        self.succeed("train", "job.conf", "--steps", 20)
        self.succeed("predict", "job.conf", "--input", "penguins.csv", "--output", "out.npy")
        session = self.exported()
        columns = session.get_modelmeta().custom_metadata_map["columns"].split("\n")
        rows = list(csv.DictReader(PENGUINS.read_text().splitlines()))
        whole = [index for index, row in enumerate(rows) if all(row.values())]
        records = [[rows[index][name] == category if category else float(rows[index][name])
                    for name, _, category in (column.partition("=") for column in columns)]
                   for index in whole]
        self.assert_agree(np.load(self.folder / "out.npy")[whole],
                          session.run(None, {"input": np.array(records, np.float32)})[0])

    def test_a_convolutional_net_stays_channels_first(self):
        self.succeed("train", "job.conf")
        self.compare(scale=255)
        graph = onnx.load(self.folder / "net.onnx").graph
        self.assertNotIn("Transpose", [node.op_type for node in graph.node])
        weights = {array.name: onnx.numpy_helper.to_array(array) for array in graph.initializer}
        self.assertEqual(weights["conv.weight"].ravel().tolist(),
                         self.checkpoint("stripes")["conv.weight"].tolist())

    def test_what_has_no_onnx_form_is_refused_by_its_layer(self):
        self.edit_job('layer { name: "loss"', """
          layer { name: "noise" type: kDummy dummy_conf { input: true shape: [13, 3] } }
          layer { name: "noisy" type: kAdd srclayers: ["scores", "noise"] }
          layer { name: "loss" """)
        self.succeed("train", "job.conf", "--set", "test_steps: 0")
        self.run_without_device("export", "job.conf", "--output", "net.onnx", "--layer", "noisy",
                                "--set", "test_steps: 0", status=2,
                                texts=["job.conf:", "layer 'noise' has no ONNX form"])
        self.assertFalse((self.folder / "net.onnx").exists())

    def test_safetensors_has_the_parameters_and_nothing_else(self):
        self.succeed("train", "job.conf")
        self.run_without_device("export", "job.conf", "--output", "net.safetensors")
        data = (self.folder / "net.safetensors").read_bytes()
        (size,) = struct.unpack_from("<Q", data)
        header = json.loads(data[8:8 + size])
        self.assertEqual(header.pop("__metadata__"), {"format": "pt"})
        self.assertEqual(header["conv.weight"]["shape"], [5, 1, 3, 3])
        body = data[8 + size:]
        self.assertEqual(
            {name: body[slice(*entry["data_offsets"])] for name, entry in header.items()},
            {name: values.tobytes() for name, values in self.checkpoint("stripes").items()
             if not name.startswith("state/")})

    def test_bad_requests(self):
        def refuse(output, text):
            self.run_without_device("export", "job.conf", "--output", output, status=2,
                                    texts=[text])

        refuse("net.onnx", "no weights")
        self.succeed("train", "job.conf")
        refuse("net.pt", ".onnx or .safetensors")
        refuse("absent/net.onnx", "its folder does not exist")
        refuse("stripes/checkpoint/step12.safetensors", "checkpoint")

    def prepare_example(self, job, *options):
        """Gives it made-up data, and trains it for two small steps from its initialisers."""
        text = re.sub(r"(?m)^checkpoint_path.*|^keep_best.*|^\w+_epochs.*|#.*", "", job.read_text())
        text = re.sub(r'(path: *")/', r"\1", text)
        text = re.sub(r"\b(resize|bicubic|min_crop_area|flip): \S+", "", text)
        text = text.replace("path: $photos", f"class_name: {list('abcdefghij')}")
        text = re.sub(r'(store_conf {)(?![^}]*path:)',
                      r'\1 backend: "idx" path: "x" label_path: "y"', text)
        text = re.sub(r'(char_rnn_conf {)(?![^}]*path:)', r'\1 path: "input.txt"', text)
        text = re.sub(r"batchsize: \d+", "batchsize: 2", text)
        text = text.replace("let context: 1024", "let context: 32")
        self.job.write_text(text)
        for table in job.parent.glob("*.csv"):
            shutil.copy(table, self.folder)
        self.draw.integers(96, size=4000, dtype=np.uint16).tofile(self.folder / "tokens.bin")
        write_inputs(text, self.folder)
        gentle = "updater { type: kSGD momentum: 0 learning_rate { type: kFixed base_lr: 1e-7 } }"
        self.succeed("train", "job.conf", "--steps", 2, "--set", gentle,
                     "--set", "test_steps: 0 validate_steps: 0", *options)

    @unittest.skipUnless(FULL_SIZE, "it compiles a plug-in; set LIONET_FULL_SIZE=1")
    def test_the_plugin_example_needs_no_code_for_onnx(self):
        shutil.copytree(EXAMPLES / "plugin", self.folder / "plugin")
        subprocess.run(["make", "-s", "-C", self.folder / "plugin", "example.so", "CXXFLAGS=-O0"],
                       env=os.environ | pkg_config_environment(self.folder), check=True)
        self.prepare_example(EXAMPLES / "plugin/job.conf", "--plugin", "plugin/example.so")
        self.compare("--plugin", "plugin/example.so", scale=255)

    def test_examples(self):
        # plugin/ and table/ have tests of their own.
        jobs = [job for job in sorted(EXAMPLES.glob("*/*.conf"))
                if job.parent.name not in {"plugin", "table"}]
        for job in jobs if FULL_SIZE else [EXAMPLES / f"{name}.conf" for name in QUICK_EXAMPLES]:
            self.doCleanups()
            self.setUp()
            with self.subTest(str(job.relative_to(EXAMPLES))):
                self.prepare_example(job)
                normalised = re.search("std_value|mean_file|channel_std", job.read_text())
                self.compare(scale=255 if normalised else 1, tokens=28)


if __name__ == "__main__":
    unittest.main()
