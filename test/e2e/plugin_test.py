"""examples/plugin builds against a temporary installation, and trains with it."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import harness
from harness import SOURCE_DIR, JobTest, has_device, largest_difference, skip_script
from sample_data import write_inputs

BUILD_DIR = Path(harness.LIONET).parent
BY_FEATURE = ["--set", "neuralnet { partition_dim: 1 }"]

# Fits w x + b to 0 at x = 1, from w = 3 and b = 5: each step takes rate * (w + b) from both.
PARTS_JOB = """
train_steps: 3
updater { type: kSGD learning_rate { user_type: "Rising" base_lr: 0.125 } }
neuralnet {
  layer { name: "x" type: kInput
          store_conf { backend: "ones" path: "count" batchsize: 2 shape: 1 } }
  layer { name: "zero" type: kInput
          store_conf { backend: "ones" path: "count" batchsize: 2 shape: 1 mean_value: 1 } }
  layer { name: "fit" type: kInnerProduct srclayers: "x" innerproduct_conf { num_output: 1 }
          param { name: "w" init { user_type: "Counting" value: 3 } }
          param { name: "b" init { user_type: "Counting" value: 5 } } }
  layer { name: "loss" type: kEuclideanLoss srclayers: ["fit", "zero"] }
}
"""

PRICE_JOB = """
train_steps: 40
updater { type: kSGD learning_rate { type: kFixed base_lr: 0.5 } }
neuralnet {
  layer { name: "data" type: kInput
          store_conf { path: "houses.csv" target_column: ["price", "large"] batchsize: 20 } }
  layer { name: "fit" type: kInnerProduct innerproduct_conf { num_output: 2 } }
  layer { user_type: "LogCosh" srclayers: ["fit", "data"] }
}
"""


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, text=True, capture_output=True,
                          check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Plugin(JobTest):
    @classmethod
    def setUpClass(cls):
        root = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.enterClassContext(mock.patch.dict(os.environ))
        for name in ["MAKEFLAGS", "MFLAGS", "MAKELEVEL", "LD_LIBRARY_PATH"]:
            os.environ.pop(name, None)
        run("make", "install", f"DESTDIR={root}/staged", cwd=BUILD_DIR)

        # The staged tree is used where it lies, so lionet.pc must name its folders there.
        (description,) = root.rglob("lionet.pc")
        description.write_text(re.sub(r"^(\w+)=/", rf"\1={root}/staged/", description.read_text(),
                                      flags=re.M))
        os.environ["PKG_CONFIG_PATH"] = os.pathsep.join(
            [str(description.parent), os.environ.get("PKG_CONFIG_PATH", "")])
        (program,) = root.rglob("bin/lionet")
        cls.enterClassContext(mock.patch.object(harness, "LIONET", str(program)))

        (installed,) = root.rglob("examples/plugin")
        cls.example = Path(shutil.copytree(installed, root / "example"))
        shutil.copy(SOURCE_DIR / "test/e2e/plugin_parts.cc", cls.example)
        run("make", "-j2", "CXXFLAGS=-O0 -Wall -Wextra -Werror", "all", "plugin_parts.o",
            cwd=cls.example)
        libraries = shlex.split(run("pkg-config", "--libs", "lionet", cwd=root))
        run(*shlex.split(os.environ.get("CXX", "g++")), "-shared", "-o", "parts.so",
            "plugin_parts.o", *libraries, cwd=cls.example)
        cls.plugin = ["--plugin", cls.example / "example.so"]

    def setUp(self):
        super().setUp()
        text = re.sub(r'(path: *")/', r"\1", (self.example / "job.conf").read_text())
        write_inputs(text, self.folder)
        self.job.write_text(re.sub(r"batchsize: \d+", "batchsize: 12", text)
                            .replace("train_steps: 1000", "train_steps: 20"))

    def test_the_layer_and_the_updater_learn_on_two_workers(self):
        end = self.train("run", *self.plugin, "--workers", 2, "--set", "checkpoint_freq: 1")
        self.assertLess(self.metrics("run", "test")[-1]["loss"], math.log(10) / 2)
        self.assertTrue(any(name.startswith("state/") and "momentum" in name for name in end))
        # Beta starts as the extension says, and Lion moves every weight by the rate.
        self.assertEqual(set(self.checkpoint("run", 0)["swish.beta"]), {1.5})
        for beta in self.checkpoint("run", 1)["swish.beta"]:
            self.assertAlmostEqual(abs(beta - 1.5), 0.0005, delta=2e-7)

    def test_the_layer_agrees_when_split_by_feature(self):
        # Lion's sign would blow a rounding error up to a whole step.
        self.edit_job('user_type: "Lion"', "type: kSGD")
        options = [*self.plugin, "--steps", 2, "--set",
                   "test_steps: 0 updater { learning_rate { base_lr: 0.1 } }"]
        expected = self.train("one", *options)
        self.assertGreater(max(abs(beta - 1.5) for beta in expected["swish.beta"]), 1e-4)
        found = self.train("split", *options, "--workers", 2, *BY_FEATURE)
        self.assertLess(largest_difference(found, expected), 2e-6)

    def test_both_run_on_other_devices(self):
        devices = list(filter(has_device, ["opencl", "cuda"]))
        if not devices:
            self.skipTest("only a CPU")
        options = [*self.plugin, "--workers", 2, "--steps", 3,
                   "--set", "test_steps: 0 disp_freq: 1"]
        for device in ["cpu", *devices]:
            self.train(device, *options, "--device", device)
            for ours, theirs in zip(self.metrics(device, "train"), self.metrics("cpu", "train"),
                                    strict=True):
                self.assertAlmostEqual(ours["loss"], theirs["loss"], delta=1e-4)

    def test_without_the_plug_in_the_message_names_the_option(self):
        self.refuse(["train", "job.conf"], "example.lion_conf", "--plugin")
        self.refuse(["train", "job.conf", "--plugin", "absent.so"], "absent.so")

    def test_a_schedule_an_initialiser_and_a_reader_reach_workers_and_servers(self):
        (self.folder / "count").write_text("6")
        self.job.write_text(PARTS_JOB)
        found = self.train("run", "--plugin", self.example / "parts.so", "--workers", 2,
                           "--servers", 1)
        self.assertEqual([*found["w"], *found["b"]], [3 - 1 - 1.5, 5 - 1 - 1.5])

    def test_a_loss_gets_standardised_targets_and_answers_in_the_files_units(self):
        rows = [f"{size},{3e5 + 2e3 * size},{int(size > 9)}\n" for size in range(20)]
        (self.folder / "houses.csv").write_text("size,price,large\n" + "".join(rows))
        self.job.write_text(PRICE_JOB)
        plugin = ["--plugin", self.example / "parts.so"]
        end = self.train("run", *plugin)
        # The price is centred on 0, and the column of 0 and 1 stays as it is.
        self.assertAlmostEqual(end["fit.bias"][0], 0, delta=1e-3)
        self.assertAlmostEqual(end["fit.bias"][1], 0.5, delta=1e-3)
        lines = self.succeed("predict", "run", "--input", "houses.csv", *plugin).stdout.split()
        self.assertEqual(lines[0], "input,price,large")
        self.assertAlmostEqual(float(lines[-1].split(",")[1]), 338e3, delta=10)
        errors = [abs(float(ours) - float(theirs))
                  for line, row in zip(lines[1:], rows, strict=True)
                  for ours, theirs in zip(line.split(",")[1:], row.split(",")[1:], strict=True)]
        tested = json.loads(self.succeed("test", "run", "--input", "houses.csv", *plugin).stdout)
        self.assertAlmostEqual(tested["mae"], sum(errors) / len(errors), delta=0.02)

    def test_a_program_links_the_library_and_runs_a_job(self):
        output = run(self.example / "train", "job.conf", self.plugin[1], cwd=self.folder)
        self.assertIn("step20.safetensors", output)
        self.assertAlmostEqual(float(output.split()[-1]),
                               self.metrics("plugin", "test")[-1]["accuracy"], delta=1e-5)


if __name__ == "__main__":
    if not (BUILD_DIR / "Makefile").exists():
        skip_script(f"{BUILD_DIR} is no build folder to install from")
    unittest.main()
