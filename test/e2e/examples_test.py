"""Every job under examples/ runs, and those with a known answer reach it."""

import json
import math
import re
import shutil
import subprocess
import sys
import unittest

from harness import SOURCE_DIR, JobTest, has_device
from sample_data import write_inputs

EXAMPLES = SOURCE_DIR / "examples"
STEPS = 2
SMALLER = {"width": 24, "depth": 2, "context": 16, "hidden_size": 24, "num_hidden_layers": 2,
           "intermediate_size": 32, "head_dim": 2}
DEVICES = ["cpu", *filter(has_device, ["opencl", "cuda"])]


def read_csv(name):
    lines = (EXAMPLES / name).read_text().splitlines()
    return [[float(word) for word in line.split(",")] for line in lines if not line[0].isalpha()]


def least_squares(rows, targets):
    """Solves the normal equations by Gauss-Jordan elimination."""
    size = len(rows[0])
    joined = [row + target for row, target in zip(rows, targets, strict=True)]
    system = [[sum(row[i] * row[j] for row in joined) for j in range(size + 1)]
              for i in range(size)]
    for i in range(size):
        pivot = [x / system[i][i] for x in system[i]]
        system = [[x - row[i] * p for x, p in zip(row, pivot, strict=True)] for row in system]
        system[i] = pivot
    return [row[size] for row in system]


class Examples(JobTest):
    def test_every_file_is_installed_and_every_folder_has_a_readme(self):
        listed = set(re.findall(r"examples/\S+", (EXAMPLES / "Makefile.inc").read_text()))
        patterns = ["*.conf", "*.csv", "*.jsonl", "*.proto", "*.cc", "*.py", "Makefile",
                    "README.md"]
        present = {str(file.relative_to(SOURCE_DIR)) for pattern in patterns
                   for file in EXAMPLES.glob(f"*/{pattern}") if not file.name.endswith(".pb.cc")}
        self.assertEqual(listed, present)
        for job in EXAMPLES.glob("*/*.conf"):
            self.assertTrue(job.with_name("README.md").exists(), job)

    def run_a_few_steps(self, job):
        # Absolute paths become relative, and a job starts from its forerunners' few steps.
        text = re.sub(r'(path: *")/', r"\1", job.read_text())
        text = re.sub(r"/step\d+", f"/step{STEPS}", text)
        # Small enough for a test, and without the published weights.
        text = text.replace("[3, 224, 224]", "[3, 32, 32]").replace("resize: 236", "resize: 36")
        text = text.replace('checkpoint_path: "model.safetensors"', "")
        smaller = [f"--set=let {name}: {value}" for name, value in SMALLER.items()
                   if f"\nlet {name}:" in text]
        self.job.write_text(text)
        if "path:" not in text:
            run = self.succeed("bench", "job.conf", "--batch", 2, "--seconds", 0.05, *smaller)
            self.assertGreater(json.loads(run.stdout.splitlines()[-1])["ms_per_step"], 0)
            return
        for table in job.parent.glob("*.csv"):
            shutil.copy(table, self.folder)
        if (script := job.with_name("make_data.py")).exists():
            subprocess.run([sys.executable, script], cwd=self.folder, check=True)
        write_inputs(text, self.folder)
        self.job.write_text(re.sub(r"batchsize: \d+", "batchsize: 4", text))
        self.succeed("train", "job.conf", "--steps", STEPS, "--set", "disp_freq: 1", *smaller)
        workspace = re.search(r'^name: "(.*)"', text, re.M)[1]
        self.assertEqual(self.checkpoint_steps(workspace)[-1], STEPS)
        self.assertTrue(0 < self.metrics(workspace, "train")[-1]["loss"] < math.inf)

    def test_every_job_runs_a_few_steps(self):
        # plugin_test.py builds the plug-in, and runs its job; own_data_test.py runs the table's.
        for folder in sorted({job.parent for job in EXAMPLES.glob("*/*.conf")}
                             - {EXAMPLES / "plugin", EXAMPLES / "table"}):
            self.doCleanups()  # A fresh folder for each family.
            self.setUp()
            jobs = sorted(folder.glob("*.conf"),
                          key=lambda job: job.read_text().count("checkpoint_path"))
            for job in jobs:
                with self.subTest(str(job.relative_to(EXAMPLES))):
                    self.run_a_few_steps(job)

    def trained(self, job, device):
        self.succeed("train", EXAMPLES / job, "--workspace", device, "--device", device)
        return self.checkpoint(device)

    def test_linear_regression_ends_at_the_closed_form(self):
        exact = least_squares([[*row, 1] for row in read_csv("regression/x.csv")],
                              read_csv("regression/y.csv"))
        for device in DEVICES:
            with self.subTest(device):
                found = self.trained("regression/regression.conf", device)
                for ours, theirs in zip(found["w"] + found["b"], exact, strict=True):
                    self.assertAlmostEqual(ours, theirs, delta=1e-5)

    def test_ridge_regression_is_the_closed_form_and_learns_its_penalties(self):
        folder = EXAMPLES / "ridge"
        for device in DEVICES:
            with self.subTest(device):
                scales = self.trained("ridge/ridge.conf", device)["s"]
                self.assertLess(4 * abs(scales[2]), min(abs(scales[1]), abs(scales[0]) / 2))
                self.succeed("predict", folder / "ridge.conf", "--workspace", device, "--device",
                             device, "--layer", "coefficients", "--output", f"{device}.csv",
                             *(f"--input={name}={folder / name}.csv" for name in "xy"))
                # A penalty is the squared error of one more point.
                penalties = [[(i == j) / scales[i] for j in range(3)] for i in range(3)]
                found = (self.folder / f"{device}.csv").read_text().splitlines()[1:]
                for x, y, w in zip(read_csv("ridge/x.csv"), read_csv("ridge/y.csv"), found,
                                   strict=True):
                    exact = least_squares([x[point::12] for point in range(8)] + penalties,
                                          [[value] for value in y[:8] + [0] * 3])
                    for ours, theirs in zip(w.split(",")[-3:], exact, strict=True):
                        self.assertAlmostEqual(float(ours), theirs, delta=1e-4)

    def test_non_negative_factors_reconstruct_their_matrix(self):
        v = read_csv("nmf/v.csv")

        def reconstructs(w, h):
            return all(abs(sum(w[i * 3 + k] * h[k * len(row) + j] for k in range(3)) - value) < 1e-3
                       for i, row in enumerate(v) for j, value in enumerate(row))

        self.assertFalse(reconstructs([0] * 24, [0] * 18))
        for device in DEVICES:
            with self.subTest(device):
                found = self.trained("nmf/nmf.conf", device)
                self.assertTrue(reconstructs(found["W"], found["H"]), found)
                self.assertGreaterEqual(min(found["W"] + found["H"]), 0)

    def test_it_is_the_constraint_that_keeps_the_factors_non_negative(self):
        for file in (EXAMPLES / "nmf").glob("*.csv"):
            shutil.copy(file, self.folder)
        self.job.write_text((EXAMPLES / "nmf/nmf.conf").read_text()
                            .replace("non_negative: true", ""))
        found = self.train("free")
        self.assertLess(min(found["W"] + found["H"]), -0.01)


if __name__ == "__main__":
    unittest.main()
