"""The event files, as TensorBoard's own readers see them."""

import math
import os
import resource
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from disturbed import DisturbedTest, kill, once
from harness import skip_script

if python := os.environ.pop("TEST_PYTHON", None):
    os.execv(python, [python, "-B", *sys.argv])
try:
    from tensorboard.backend.event_processing import event_file_loader, plugin_event_accumulator
except ImportError:
    skip_script("needs `pip install tensorboard`, or TEST_PYTHON naming a Python with it")

DEBUG = ["--set", "debug: true"]

# Small enough to work out by hand: all samples are (1, 2) of class 0, and the weights start at 0.5.
BY_HAND = """\
train_steps: 1  disp_freq: 1  debug: true
updater { type: kSGD learning_rate { type: kFixed base_lr: 0.1 } }
neuralnet {
  layer { name: "data" type: kCSVInput store_conf { path: "rows.csv" shape: 2 batchsize: 4 } }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 2 }
          param { init { type: kConstant value: 0.5 } }
          param { init { type: kConstant value: 0 } } }
  layer { name: "loss" type: kSoftmaxLoss }
}
"""


class TensorBoardTest(DisturbedTest):
    def curves(self, workspace, run):
        """{tag: [(step, value)]} of every record, so that a step written twice shows twice."""
        curves = {}
        for file in sorted((self.folder / workspace / "tensorboard" / run).glob("*.lionet")):
            for event in event_file_loader.LegacyEventFileLoader(str(file)).Load():
                for value in event.summary.value:
                    curves.setdefault(value.tag, []).append((event.step, value.simple_value))
        return curves

    def steps(self, workspace, run, tag):
        return [step for step, _ in self.curves(workspace, run)[tag]]

    def assert_as_in_metrics(self, workspace):
        for phase in ("train", "test"):
            curves = self.curves(workspace, phase)
            lines = sorted(self.metrics(workspace, phase), key=lambda line: line["step"])
            for tag in lines[0].keys() - {"phase", "step", "samples"}:
                self.assertEqual([step for step, _ in curves[tag]],
                                 [line["step"] for line in lines])
                for (_, value), line in zip(curves[tag], lines, strict=True):
                    self.assertAlmostEqual(value, line[tag], delta=1e-6 * line[tag])

    def test_the_curves_are_the_metrics_and_the_rate(self):
        self.train("out", "--workers", 2, "--set", "test_freq: 6 updater { learning_rate "
                   "{ type: kStep step_conf { change_freq: 4 gamma: 0.5 } } }")
        self.assert_as_in_metrics("out")
        curves = self.curves("out", "train")
        self.assertLessEqual({"loss", "accuracy", "samples_per_s", "wait_ms_per_step"}, set(curves))
        for step, rate in curves["learning_rate"]:
            self.assertAlmostEqual(rate, 0.003 * 0.5 ** (step // 4))
        self.assertEqual(sorted(os.listdir(self.folder / "out/tensorboard")), ["test", "train"])

    def test_a_replayed_step_appears_once(self):
        self.disturb("out", [*DEBUG, "--set", "test_freq: 4"], once("step", 9, kill))
        self.assert_as_in_metrics("out")
        self.assertEqual(self.steps("out", "layers", "gradient/conv"), [0, 4, 8])

    def test_a_resumed_step_appears_once_also_to_a_tensorboard_that_was_watching(self):
        self.train("out", "--set", "checkpoint_freq: 4")
        watcher = plugin_event_accumulator.EventAccumulator(
            str(self.folder / "out/tensorboard/train"))
        self.assertEqual([event.step for event in watcher.Reload().Tensors("loss")], [0, 4, 8, 11])
        with next((self.folder / "out/tensorboard/train").iterdir()).open("ab") as file:
            file.write(b"\x20\0\0")  # As a crash leaves it.
        self.train("out", "--resume", "--checkpoint", "out/checkpoint/step4.safetensors",
                   "--steps", 7)
        self.assert_as_in_metrics("out")
        self.assertEqual([event.step for event in watcher.Reload().Tensors("loss")], [0, 4, 6])

    def test_overwriting_removes_only_our_own_files(self):
        self.train("out", *DEBUG)
        theirs = self.folder / "out/tensorboard/train/events.out.tfevents.1.laptop"
        theirs.write_text("theirs")
        self.train("out", "--overwrite", "--steps", 3)
        self.assertEqual(self.steps("out", "train", "loss"), [0, 2])
        self.assertEqual(self.curves("out", "layers"), {})
        self.assertEqual(theirs.read_text(), "theirs")

    def test_a_full_disk_is_a_warning_and_loses_nothing(self):
        def limit(size):
            resource.prlimit(self.driver.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        warning = "TensorBoard's curves wait"
        held = []

        def fill_the_disk(point):
            if point.place == "step" and point.step == 0:
                limit(300)
            if point.place == "step" and point.step == 9:
                held.append(point.process)
                return "hold"
            return None

        def make_room():
            if held and warning in self.said:
                limit(resource.RLIM_INFINITY)
                held.pop().release()

        said = self.disturb("out", ["--set", "disp_freq: 1"], fill_the_disk, idle=make_room)
        self.assertEqual(said.count(warning), 1, said)
        self.assertEqual(self.steps("out", "train", "loss"), list(range(12)))
        self.assert_as_in_metrics("out")

    def test_debug_gives_the_sizes_worked_out_by_hand(self):
        (self.folder / "rows.csv").write_text("label,a,b\n" + "0,1,2\n" * 4)
        self.job.write_text(BY_HAND + "allow: kOneClass")
        self.train("out")
        sizes = {tag: points[0][1] for tag, points in self.curves("out", "layers").items()}
        self.assertAlmostEqual(sizes["activation/data"], math.sqrt(2.5), places=6)
        self.assertAlmostEqual(sizes["activation/scores"], 1.5, places=6)
        self.assertAlmostEqual(sizes["gradient/scores"], 0.5 / 4, places=6)
        self.assertNotIn("gradient/data", sizes)

    def test_debug_changes_no_bit(self):
        by_feature = ["--set", 'neuralnet { layer { name: "scores" partition_dim: 1 } }']
        for number, topology in enumerate([[], ["--workers", 2, "--servers", 1],
                                           ["--workers", 2, *by_feature]]):
            with self.subTest(topology):
                self.assertEqual(self.train(f"debug{number}", *topology, *DEBUG),
                                 self.train(f"plain{number}", *topology))
                curves = self.curves(f"debug{number}", "layers")
                for layer in ("conv", "relu", "norm", "pool", "drop", "scores"):
                    for tag in (f"activation/{layer}", f"gradient/{layer}"):
                        self.assertEqual([step for step, size in curves[tag] if size > 0],
                                         [0, 4, 8])


if __name__ == "__main__":
    unittest.main()
