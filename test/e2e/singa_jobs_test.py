"""Of the 18 job files that came with SINGA 0.3, 15 run, and the other three are told why not.

The files run unedited. To keep this short, options cut their batches and tests down; with
SINGA_JOBS_IN_FULL=1 only the steps, the device and the paths that must move are given. The device
is SINGA_JOBS_DEVICE, by default the CPU.
"""

import math
import os
import re
import shutil
import unittest

from harness import SHARED_DIR, JobTest, skip_script
from sample_data import write_inputs

JOBS = SHARED_DIR / "singa/jobs"
IN_FULL = os.environ.get("SINGA_JOBS_IN_FULL") == "1"
DEVICE = os.environ.get("SINGA_JOBS_DEVICE", "cpu")
STEPS = 1
REFUSED = {
    "rnnlm/job.conf": ["data_conf", "--plugin"],
    "mnist/rbm_job.conf": ["rbm_job.conf:", "model"],
    "char-rnn/sample.conf": ["kRNNDummy", "lionet generate"],
}
# In the order in which they need each other's checkpoints.
RBM_STACK = [f"rbm/{name}.conf" for name in ["rbm1", "rbm2", "rbm3", "rbm4", "autoencoder"]]


def data_layer(phase, settings):
    return ["--set", f'neuralnet {{ layer {{ name: "data" include: {phase} '
                     f"store_conf {{ {settings} }} }} }}"]


def moved_paths(text):
    options = []
    absolute = re.findall(r'\bpath\s*:\s*"/(.*?)"\s*mean_file\s*:\s*"/(.*?)"', text)
    for phase, (path, mean) in zip(["kTrain", "kTest"], absolute, strict=False):
        options += data_layer(phase, f'path: "{path}" mean_file: "{mean}"')
    if checkpoints := re.findall(r'checkpoint_path\s*:\s*".*?"', text):
        options += ["--set", " ".join(checkpoints).replace("step6000", f"step{STEPS}")]
    return options


def cut_down(text):
    options = ["--batch", 2]
    if re.search(r"test_steps\s*:\s*[1-9]", text):
        options += ["--set", "test_steps: 1", *data_layer("kTest", "batchsize: 2")]
    return options


class SingaJobs(JobTest):
    def runs(self, name):
        text = re.sub("#.*", "", (JOBS / name).read_text())
        write_inputs(text, self.folder)
        run = self.succeed("train", JOBS / name, "--steps", STEPS, "--device", DEVICE,
                           *moved_paths(text), *([] if IN_FULL else cut_down(text)))
        workspace = re.search(r'workspace\s*:\s*"(.*?)"', text)[1]
        self.assertEqual(self.checkpoint_steps(workspace), [STEPS])
        losses = re.findall(r"\bloss (\S+)", run.stderr)
        self.assertTrue(losses and all(0 < float(loss) < math.inf for loss in losses), run.stderr)
        return workspace

    def test_ten_run_each_on_its_own(self):
        names = {str(job.relative_to(JOBS)) for job in JOBS.glob("*/*.conf")}
        names -= {*REFUSED, *RBM_STACK}
        self.assertEqual(len(names), 10)
        for name in sorted(names):
            with self.subTest(name):
                shutil.rmtree(self.folder / self.runs(name) / "checkpoint")

    def test_five_run_as_a_stack(self):
        for name in RBM_STACK:
            self.runs(name)

    def test_three_are_refused_with_their_cause(self):
        for name, texts in REFUSED.items():
            with self.subTest(name):
                self.refuse(["train", JOBS / name, "--steps", STEPS], *texts)
        self.refuse(["-conf", JOBS / "char-rnn/sample.conf", "-test"], "lionet generate")


if __name__ == "__main__":
    if not JOBS.is_dir():
        skip_script(f"no job files under {JOBS}")
    unittest.main()
