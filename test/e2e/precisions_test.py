#!/usr/bin/env python3
"""Which precision a command takes, and fp16's loss scaling, which OpenCL runs without a GPU."""

import array
import json
import unittest

from disturbed import DisturbedTest, kill, once
from harness import DEVICE, JobTest, has_device, largest_difference

NARROW = "cuda" if DEVICE == "cuda" else "opencl"
FP16 = ["--device", NARROW, "--precision", "fp16"]
SCALE = "state/loss_scale"

# The loss is so large that the first steps overflow. The job has each kind of state that a skipped
# step must leave alone: an updater's, batch norm's, and a moving average.
JOB = """\
let loss: 1000
let rate: 1e-4
train_steps: 14
disp_freq: 1
deterministic: true
cluster { batch_shards: 2 }
updater { type: kSGD momentum: 0.5 weight_decay: 1 moving_average { decay: 0.5 }
          learning_rate { type: kFixed base_lr: $rate } }
neuralnet {
  layer { type: kInput store_conf { backend: "idx" path: "train-images" label_path: "train-labels"
          batchsize: 16 shape: [64] mean_value: 64 std_value: 64 } }
  layer { name: "hidden" type: kInnerProduct innerproduct_conf { num_output: 8 } }
  layer { type: kBatchNorm }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 3 } }
  layer { type: kSoftmaxLoss softmaxloss_conf { scale: $loss } }
}
"""

Checkpoint = dict[str, array.array]


def weights(checkpoint: Checkpoint) -> Checkpoint:
    return {name: values for name, values in checkpoint.items() if not name.startswith("state/")}


class Choice(JobTest):
    def test_the_option_wins_over_the_job(self) -> None:
        train = ["train", "job.conf", "--device", "cpu", "--set"]
        self.refuse([*train, 'precision: "fp8"'], "no precision 'fp8'")
        self.refuse([*train, 'precision: "fp16"'], "has no fp16", "fp32")
        self.succeed(*train, 'precision: "fp16"', "--precision", "fp32")

    def test_the_default_is_tf32_on_cuda_alone(self) -> None:
        listed = self.run_as_given("devices").stdout.partition("cuda:0")[2].partition("\n\n")[0]
        expected = "tf32" if DEVICE == "cuda" and "tf32" in listed else "fp32"
        run = self.run_as_given("bench", "job.conf", "--device", DEVICE, "--seconds", 0)
        self.assertEqual(json.loads(run.stdout)["precision"], expected)

        train = ["train", "job.conf", "--device", DEVICE, "--resume", "--steps"]
        self.run_as_given(*train, 1)
        said = self.run_as_given(*train, 2, "--precision", "fp32").stderr
        self.assertEqual("Changed: precision: tf32 -> fp32" in said, expected == "tf32")

    def test_a_resumed_run_keeps_its_precision_until_it_is_given_another_by_name(self) -> None:
        def resume(steps: int, *options: str) -> str:
            return self.run_as_given("train", "job.conf", "--workspace", "run", "--resume",
                                     "--device", "cpu", "--steps", steps, *options).stderr

        resume(1)
        self.assertIn("Changed: precision: fp32 -> tf32", resume(2, "--precision", "tf32"))
        self.assertNotIn("Changed: precision", resume(3))
        self.assertIn("The run stays in tf32", resume(4, "--precision", "fastest"))
        self.assertIn("Changed: precision: tf32 -> fp32", resume(5, "--precision", "fp32"))


@unittest.skipUnless(has_device(NARROW), "no device has fp16")
class LossScaling(DisturbedTest):
    def setUp(self) -> None:
        super().setUp()
        self.job.write_text(JOB)

    def scales(self, workspace: str) -> list[float]:
        return [line["loss_scale"] for line in self.metrics(workspace, "train")]

    def test_a_step_that_overflows_changes_nothing_but_the_scale(self) -> None:
        last = self.train("run", *FP16, "--set", "checkpoint_freq: 1")
        scales = self.scales("run")
        skipped = scales.index(scales[-1])
        self.assertIn(skipped, range(3, 11))
        self.assertEqual(scales[:skipped + 1], [2**(16 - step) for step in range(skipped + 1)])
        self.assertEqual(list(last[SCALE]), [scales[-1], 14 - skipped])
        first, waited, moved = (self.checkpoint("run", step) for step in (0, skipped, skipped + 1))
        for name in first.keys() - {SCALE}:
            self.assertEqual(waited[name], first[name], name)
        self.assertNotEqual(moved["scores.weight"], first["scores.weight"])

    def test_gradients_below_its_range_are_unscaled_and_clipped_as_in_float32(self) -> None:
        options = ["--set", "let loss: 1e-6 let rate: 1e5", "--steps", 4, "--set",
                   "updater { weight_decay: 1e-7 clip_norm: 1e-6 } checkpoint_freq: 4"]
        exact = self.train("exact", *options, "--device", "cpu")
        found = self.train("run", *options, *FP16)
        self.assertEqual(self.scales("run"), [65536] * 4)
        moved = largest_difference(weights(exact), weights(self.checkpoint("exact", 0)))
        # Each rounding is off by up to 2^-11, and a gradient has been through about ten.
        self.assertLess(largest_difference(found, weights(exact)), 5e-3 * moved)
        for ours, theirs in zip(self.metrics("run", "train"), self.metrics("exact", "train"),
                                strict=True):
            self.assertGreater(theirs["gradient_norm"], 1e-6)
            self.assertAlmostEqual(ours["gradient_norm"] / theirs["gradient_norm"], 1, delta=5e-3)

    def test_all_agree_to_skip_and_no_crash_or_resume_changes_a_bit(self) -> None:
        alone = self.train("alone", *FP16)
        two = [*FP16, "--workers", 2]
        self.assertEqual(self.train("sharded", *two, "--set", "cluster { shard_parameters: true }"),
                         alone)
        self.disturb("separate", [*two, "--servers", 1], once("step", 2, kill))
        self.assertIn("going on from step", self.said)
        self.assertEqual(self.checkpoint("separate"), alone)
        self.assertEqual(self.scales("separate"), self.scales("alone"))
        self.train("resumed", *two, "--steps", 2)
        self.assertEqual(self.run_resumed("resumed"), alone)

        split = self.train("split", *two, "--set", "neuralnet { partition_dim: 1 }")
        self.assertEqual(split[SCALE], alone[SCALE])
        self.assertLess(largest_difference(split, weights(alone)), 2e-3)

    def run_resumed(self, workspace: str) -> Checkpoint:
        """With no word of its precision."""
        self.run_as_given("train", "job.conf", "--workspace", workspace, "--resume", "--device",
                          NARROW, "--threads", 1)
        return self.checkpoint(workspace)

    def test_real_divergence_stops_the_run(self) -> None:
        for options in [[], ["--workers", 2, "--set", "cluster { shard_parameters: true }"]]:
            train = ["train", "job.conf", "--overwrite", "--steps", 20, *FP16, *options, "--set"]
            self.refuse([*train, "let loss: 1e9"], "the gradient of layer", "at step 16", status=1)
            # The first step that is not skipped takes the weights past float16's range.
            self.refuse([*train, "let loss: 1 let rate: 1e9"], "the output of layer 'hidden'",
                        "at step 1;", status=1)

    def test_its_checkpoints_serve_any_precision_and_the_reverse(self) -> None:
        self.train("run", "--device", "cpu", "--steps", 2)
        resumed = self.train("run", *FP16, "--resume", "--steps", 4)
        self.assertEqual(list(resumed[SCALE]), [2**14, 0])
        self.succeed("test", "run", "--device", "cpu", "--input", "test-images", "--labels",
                     "test-labels")
        self.run_as_given("export", "run", "--output", "weights.safetensors")
        self.assertNotIn(b"loss_scale\":", (self.folder / "weights.safetensors").read_bytes())
        start = 'checkpoint_path: "run/checkpoint/step4.safetensors"'
        self.assertEqual(self.train("next", *FP16, "--set", start, "--steps", 1)[SCALE][0], 2**15)

        resume = ["train", "job.conf", "--workspace", "run", "--resume", "--device", "cpu"]
        self.refuse(resume, "has no fp16")
        self.assertIn("fp16 -> fp32", self.succeed(*resume, "--precision", "fp32").stderr)
        self.assertNotIn(SCALE, self.checkpoint("run"))

    def test_several_groups_are_refused(self) -> None:
        self.refuse(["train", "job.conf", *FP16, "--set", "cluster { nworker_groups: 2 }"],
                    "in fp16 all workers must skip")


if __name__ == "__main__":
    unittest.main()
