#!/usr/bin/env python3
"""What saves memory: micro-batches, `recompute`, narrow frozen weights and a chunked head."""

import array
import json
import math
import re
import struct
import subprocess
import sys
import unittest

from harness import (
    LIONET,
    STRIPES_JOB,
    JobTest,
    has_device,
    has_sanitizers,
    largest_difference,
    write_npy,
)

TRANSFORMER = """\
let depth: 2
let words: 7
train_steps: 4
checkpoint_freq: 2
disp_freq: 1
deterministic: true
updater { type: kSGD momentum: 0.9 learning_rate { type: kFixed base_lr: 0.05 } }
block linear(as, outputs) {
  layer { name: $as type: kInnerProduct innerproduct_conf { num_output: $outputs } }
}
block transformer {
  layer { type: kRMSNorm }
  use linear { as: "q" outputs: 24 }
  layer { name: "q_turned" type: kRotary rotary_conf { head_size: 6 } }
  use linear { as: "k" outputs: 12 srclayers: "rmsnorm" }
  layer { name: "k_turned" type: kRotary rotary_conf { head_size: 6 } }
  use linear { as: "v" outputs: 12 srclayers: "rmsnorm" }
  layer { type: kAttention srclayers: ["q_turned", "k_turned", "v"]
          attention_conf { num_heads: 4 num_kv_heads: 2 causal: true dropout_ratio: 0.1 } }
  layer { type: kDropout dropout_conf { dropout_ratio: 0.1 } }
  layer { name: "mixed" type: kAdd srclayers: ["dropout", $input] }
  use linear { as: "up" outputs: 250 }
  layer { type: kGELU }
  use linear { as: "down" outputs: 24 }
  layer { type: kAdd srclayers: ["down", "mixed"] }
}
neuralnet {
  layer { type: kText store_conf { path: "text" shape: 12 batchsize: 7 hold_out: 0.2 } }
  layer { type: kEmbedding embedding_conf { vocab_size: $words feature_dim: 24 } }
  use transformer { repeat: $depth }
  use linear { as: "scores" outputs: $words }
  layer { type: kSoftmaxLoss }
}
"""
RESIDUAL = """\
train_steps: 4
deterministic: true
updater { type: kAdam learning_rate { type: kFixed base_lr: 0.003 } }
block stage {
  layer { name: "conv" type: kConvolution convolution_conf { num_filters: 4 kernel: 3 pad: 1 } }
  layer { type: kBatchNorm }
  layer { type: kReLU }
  layer { type: kDropout dropout_conf { dropout_ratio: 0.2 } }
  layer { name: "again" type: kConvolution convolution_conf { num_filters: 4 kernel: 3 pad: 1 } }
  layer { name: "sum" type: kAdd srclayers: ["again", $input] }
  layer { name: "out" type: kReLU }
}
neuralnet {
  layer { name: "data" type: kInput store_conf { backend: "idx" path: "train-images"
          label_path: "train-labels" batchsize: 13 shape: [1, 8, 8] std_value: 64 } }
  layer { name: "stem" type: kConvolution convolution_conf { num_filters: 4 } }
  use stage { repeat: 3 }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 3 } }
  layer { type: kSoftmaxLoss srclayers: ["scores", "data"] }
}
"""
# For OpenCL, where nearly all of the time goes into compiling: it has few kernels.
MIXER = """\
train_steps: 3
updater { type: kSGD learning_rate { type: kFixed base_lr: 0.05 } }
block transformer {
  layer { name: "down" type: kInnerProduct
          innerproduct_conf { num_output: 24 bias_term: false } }
  layer { type: kDropout dropout_conf { dropout_ratio: 0.1 } }
  layer { name: "q" type: kInnerProduct innerproduct_conf { num_output: 24 bias_term: false } }
  layer { type: kAdd srclayers: ["q", $input] }
}
neuralnet {
  layer { type: kText store_conf { path: "text" shape: 12 batchsize: 2 } }
  layer { type: kEmbedding embedding_conf { vocab_size: 24 feature_dim: 24 } }
  use transformer { repeat: 4 }
  layer { name: "scores" type: kInnerProduct
          innerproduct_conf { num_output: 24 bias_term: false } }
  layer { type: kSoftmaxLoss }
}
"""
RECOMPUTE = ["--set", "recompute: true"]
LORA = ["--set", 'neuralnet { lora { rank: 2 layer: ["*.q", "*.down"] } }']
NF4 = [-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
       0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0]


def shards(count):
    return ["--set", f"cluster {{ batch_shards: {count} }}"]


def bfloat16(numbers):
    words = array.array("I", numbers.tobytes())
    rounded = array.array("I", ((word + 0x7FFF + (word >> 16 & 1)) >> 16 << 16 for word in words))
    return array.array("f", rounded.tobytes())


def four_bit(numbers):
    levels, rounded = array.array("f", NF4), array.array("f")
    for first in range(0, len(numbers), 64):
        block = numbers[first:first + 64]
        scale = max(map(abs, block))
        for number in block:
            _, level = min((abs(level - number / scale), level) for level in levels)
            rounded.append(scale * level)
    return rounded


def four_bit_rounding(name):
    return four_bit if "transformer" in name else bfloat16


def write_rounded(source, path, rounding_of):
    """Copies a checkpoint's frozen matrices, each rounded by `rounding_of(its name)`."""
    data = source.read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    header, body = {}, b""
    for name, entry in json.loads(data[8:8 + size]).items():
        if "shape" not in entry or "lora" in name:
            continue
        numbers = array.array("f", data[8 + size:][slice(*entry["data_offsets"])])
        if len(entry["shape"]) > 1:
            numbers = rounding_of(name)(numbers)
        header[name] = {**entry, "data_offsets": [len(body), len(body) + 4 * len(numbers)]}
        body += numbers.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def adapters(checkpoint):
    return {name: numbers for name, numbers in checkpoint.items() if "lora" in name}


class MemoryTest(JobTest):
    def setUp(self):
        super().setUp()
        (self.folder / "text").write_text("aab aac aad.\n" * 40)
        self.job.write_text(TRANSFORMER)

    def planned(self, *options):
        """The bytes of the first worker's parameters and batch, as `lionet check` gives them."""
        row = re.search(r"^worker 0 .*", self.succeed("check", "job.conf", *options).stdout, re.M)
        sizes = [float(number) * 1024 ** "BKMG".index(unit[0])
                 for number, unit in re.findall(r"([\d.]+) (B|.iB)", row[0])]
        return sizes[1], sizes[2]

    def from_rounded(self, workspace, rounding_of):
        """The options that start a job from that run's frozen weights, rounded."""
        last = f"{workspace}/checkpoint/step{self.checkpoint_steps(workspace)[-1]}.safetensors"
        write_rounded(self.folder / last, self.folder / "rounded.safetensors", rounding_of)
        return ["--set", 'checkpoint_path: "rounded.safetensors"']

    def assert_same_test(self, one, other):
        (expected,), (found,) = self.metrics(one, "test"), self.metrics(other, "test")
        for name in ("loss", "accuracy", "samples"):
            self.assertAlmostEqual(found[name], expected[name], 5)


class MicroBatches(MemoryTest):
    def test_they_are_batch_shards_in_training_and_cut_evaluations_too(self):
        by_shards = self.train("shards", *shards(4))
        self.assertEqual(self.train("one", "--set", "micro_batch: 2"), by_shards)
        self.assertEqual(self.train("two", "--micro-batch", 2, "--workers", 2), by_shards)
        self.assert_same_test("shards", "one")
        self.assert_same_test("shards", "two")

    def test_output_layers_get_every_row_in_order(self):
        self.job.write_text(STRIPES_JOB)
        output = """neuralnet { layer { name: "rows" type: kCSVOutput srclayers: "scores"
                    include: kTest store_conf { path: "rows.csv" } } }"""
        self.train("run", "--steps", 1)

        def rows(*options):
            self.succeed("test", "job.conf", "--workspace", "run", "--set", output, *options)
            (file,) = self.folder.rglob("rows.csv")
            return [float(number) for number in re.split(r"[,\s]+", file.read_text().strip())]

        whole, cut = rows(), rows("--micro-batch", 3, "--workers", 2)
        self.assertEqual(len(whole), 37 * 3)
        self.assertLess(largest_difference({"rows": cut}, {"rows": whole}), 1e-5)

    def test_memory_does_not_grow_with_the_batch(self):
        small = self.planned("--batch", 8, "--micro-batch", 4)[1]
        self.assertEqual(self.planned("--batch", 64, "--micro-batch", 4)[1], small)
        self.assertGreater(self.planned("--batch", 64)[1], 8 * small)

    def test_too_few_batch_shards_and_a_split_by_feature_are_refused(self):
        check = ["check", "job.conf", "--micro-batch", 2]
        self.refuse([*check, *shards(3)], "`batch_shards: 3`", "raise it to 4")
        self.assertIn("in 5 micro-batches", self.succeed(*check, *shards(5)).stdout)
        self.refuse([*check, "--workers", 2, "--set", "neuralnet { partition_dim: 1 }"],
                    "split by feature", "`micro_batch`")

    def test_a_resumed_run_keeps_its_micro_batches_unless_they_are_too_large(self):
        whole = self.train("whole", "--micro-batch", 3)
        self.train("resumed", "--micro-batch", 3, "--steps", 2)
        self.assertEqual(self.train("resumed", "--resume"), whole)
        run = self.succeed("train", "job.conf", "--workspace", "resumed", "--resume", "--steps", 5,
                           "--micro-batch", 1)
        self.assertIn("Changed: micro-batches a step: 3 -> 7", run.stderr)


class Recompute(MemoryTest):
    def test_it_changes_no_bit(self):
        for name, job in (("transformer", TRANSFORMER), ("residual", RESIDUAL)):
            self.job.write_text(job)
            with self.subTest(job=name):
                self.assertEqual(self.train(name, *RECOMPUTE), self.train(name, "--overwrite"))

    def test_it_changes_no_bit_on_two_workers(self):
        self.assertEqual(self.train("two", "--workers", 2, *RECOMPUTE),
                         self.train("one", *shards(2)))
        split = ["--workers", 2, "--set", "neuralnet { partition_dim: 1 }"]
        self.assertEqual(self.train("again", *split, *RECOMPUTE), self.train("kept", *split))

    def test_a_further_round_costs_only_its_input(self):
        def growth(*options):
            shallow, deep = (self.planned("--batch", 512, "--set", f"let depth: {depth}",
                                          *options)[1] for depth in (2, 10))
            return (deep - shallow) / 8 / (512 * 12 * 24 * 4)

        self.assertLess(growth(*RECOMPUTE), 1.2)
        self.assertLess(growth(*RECOMPUTE, *LORA), 1.2)
        self.assertGreater(growth(), 10)

    def test_a_net_without_rounds_is_refused(self):
        self.edit_job("use transformer { repeat: $depth }", "")
        self.refuse(["check", "job.conf", *RECOMPUTE], "`recompute`", "`repeat`")


class FrozenFormats(MemoryTest):
    def check_against_rounded(self, format_name, rounding_of):
        narrow = [*LORA, *shards(2), "--set", f"frozen_format: {format_name}"]
        last = self.train("narrow", *narrow)
        wide = self.train("wide", *LORA, *shards(2), *self.from_rounded("narrow", rounding_of))
        self.assertEqual(adapters(last), adapters(wide))
        self.assert_same_test("wide", "narrow")
        base = self.train("base", "--steps", 0)
        self.assertEqual(last["transformer.0.up.weight"], base["transformer.0.up.weight"])

        self.train("two", *narrow, *RECOMPUTE, "--workers", 2, "--steps", 2)
        self.assertEqual(self.train("two", *narrow, "--workers", 2, "--resume"), last)

        write_npy(self.folder / "ids.npy", [2, 12], [i % 7 for i in range(24)], "i")
        for command in (["test"], ["test", "--workers", 2],
                        ["generate", "--prompt", "aab", "--length", 20],
                        ["predict", "--input", "ids.npy", "--layer", "scores"]):
            found, expected = (self.succeed(command[0], workspace, *command[1:]).stdout
                               for workspace in ("narrow", "wide"))
            self.assertTrue(expected)
            self.assertEqual(found, expected)

    def test_bfloat16_trains_as_float32_does_on_the_rounded_weights(self):
        self.check_against_rounded("kFrozenBfloat16", lambda _: bfloat16)

    def test_four_bits_do_too_with_the_table_and_the_head_in_bfloat16(self):
        self.check_against_rounded("kFrozenFourBit", four_bit_rounding)

    def peak_bytes(self, *arguments):
        """A child's peak starts at its parent's size, so a small parent starts it."""
        parent = ("import resource, subprocess, sys; "
                  "subprocess.run(sys.argv[1:], check=True, capture_output=True); "
                  "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)")
        command = [sys.executable, "-c", parent, LIONET, *arguments]
        return int(subprocess.check_output(command, cwd=self.folder)) << 10

    def test_using_the_model_takes_no_wide_copy_of_them(self):
        if has_sanitizers():
            self.skipTest("AddressSanitizer keeps freed memory resident")
        self.edit_job("outputs: 250", "outputs: 131072")
        self.train("run", *LORA, "--steps", 0, "--set", "let depth: 8")
        write_npy(self.folder / "ids.npy", [1, 12], [i % 7 for i in range(12)], "i")
        weights = 16 * 24 * 131072 * 4
        for command, *options in (["generate", "--prompt", "a", "--length", "2"],
                                  ["predict", "--input", "ids.npy", "--layer", "scores"]):
            wide, half = (self.peak_bytes(command, "run", *options, "--device", "cpu",
                                          "--set", f"frozen_format: kFrozen{name}")
                          for name in ("Float32", "Bfloat16"))
            self.assertGreater(wide - half, 0.3 * weights)
            self.assertLess(wide, 2 * weights)

    def test_check_counts_their_bytes_and_wide_copies_do_not_add_up(self):
        self.edit_job("outputs: 250", "outputs: 16384")
        options = [*LORA, *RECOMPUTE, "--batch", 1, "--set", "let depth: 8", "--set"]
        wide, half, four = (self.planned(*options, f"frozen_format: kFrozen{name}")
                            for name in ("Float32", "Bfloat16", "FourBit"))
        matrix = 24 * 16384 * 4
        self.assertAlmostEqual((wide[0] - half[0]) / (16 * matrix), 1 / 2, 1)
        self.assertAlmostEqual((wide[0] - four[0]) / (16 * matrix), 1 - 4.5 / 32, 1)
        self.assertLess(four[1], wide[1] + 1.5 * matrix)
        listing = self.succeed("check", "job.conf", *options, "frozen_format: kFrozenFourBit")
        self.assertRegex(listing.stdout, r"frozen +336 in bfloat16.*\nfrozen +\d+ in nf4")


@unittest.skipUnless(has_device("opencl"), "there is no OpenCL device")
class OnOpenCl(MemoryTest):
    def setUp(self):
        super().setUp()
        self.job.write_text(MIXER)

    def test_recomputing_on_four_bits_trains_as_float32_does_on_the_rounded_weights(self):
        options = [*LORA, "--device", "opencl"]
        narrow = self.train("narrow", *options, *RECOMPUTE,
                            "--set", "frozen_format: kFrozenFourBit")
        wide = self.train("wide", *options, *self.from_rounded("narrow", four_bit_rounding))
        self.assertEqual(adapters(narrow), adapters(wide))

    def test_the_advice_for_a_job_that_does_not_fit_is_sound(self):
        small = {"LIONET_OPENCL_LIMITS": "memory=128KiB"}
        train = ["train", "job.conf", *LORA, "--device", "opencl", "--batch", 32]
        message = self.refuse(train, "does not fit", "`recompute: true`", env=small)
        rows = re.search(r"would fit with --micro-batch (\d+)", message)[1]
        self.succeed(*train, "--micro-batch", rows, env=small)


class ChunkedHead(MemoryTest):
    WORDS = ("--set", "let words: 65536", "--set", "let depth: 1")

    def test_the_scores_of_a_batch_never_exist_whole(self):
        # Of 12 chunks, one's scores and their gradient are alive at a time.
        chunk = 2048 * 12 * 65536 * 4 / 12
        self.assertLess(self.planned(*self.WORDS, "--batch", 2048)[1], 2.5 * chunk)

    def test_it_trains_as_a_whole_head_does(self):
        self.edit_job(" hold_out: 0.2", "")
        options = [*self.WORDS, "--batch", 171, "--steps", 1]  # Just past 2^27 scores.
        chunked, whole = self.train("chunked", *options), self.train("whole", *options, *shards(2))
        self.assertLess(largest_difference(chunked, whole), 1e-5)
        self.assertAlmostEqual(self.metrics("chunked", "train")[0]["loss"],
                               self.metrics("whole", "train")[0]["loss"], 5)


class GradientNorm(MemoryTest):
    def test_reports_have_the_norm_before_clipping_on_any_topology(self):
        self.edit_job("momentum: 0.9", "")
        self.train("plain", *shards(2), "--steps", 1)
        self.assertNotIn("gradient_norm", self.metrics("plain", "train")[0])
        before, after = self.checkpoint("plain", 0), self.checkpoint("plain", 1)
        moved = math.hypot(*(math.dist(before[name], after[name]) for name in before))

        def norms(*options):
            self.train("clipped", *shards(2), "--set", "updater { clip_norm: 0.1 }", "--overwrite",
                       *options)
            return [line["gradient_norm"] for line in self.metrics("clipped", "train")]

        alone = norms()
        self.assertAlmostEqual(alone[0] / (moved / 0.05), 1, 4)
        self.assertEqual(norms("--workers", 2), alone)
        self.assertEqual(norms("--workers", 2, "--servers", 1), alone)
        split = norms("--workers", 2, "--set", "neuralnet { partition_dim: 1 }")
        self.assertAlmostEqual(split[-1] / alone[-1], 1, 4)


if __name__ == "__main__":
    unittest.main()
