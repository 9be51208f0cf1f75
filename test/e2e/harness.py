"""What the end-to-end tests share: running `lionet`, small data sets, and reading a workspace."""

import array
import itertools
import json
import os
import random
import signal
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

LIONET = os.environ["LIONET"]
SOURCE_DIR = Path(os.environ.get("SOURCE_DIR", Path(__file__).resolve().parents[2])).resolve()
SHARED_DIR = Path(os.environ.get("SHARED_DIR", SOURCE_DIR.parent / "shared"))
DEVICE = os.environ.get("TEST_DEVICE", "cpu")  # For jobs that name none.
PATIENCE = 300  # Seconds before a hang is called one.


def skip_script(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


def lionet(*arguments, cwd, env=None):
    return subprocess.run([LIONET, *map(str, arguments)], cwd=cwd, text=True, capture_output=True,
                          env={**os.environ, **(env or {})}, timeout=PATIENCE, check=False,
                          errors="backslashreplace")


def has_device(kind):
    listing = lionet("devices", cwd=".").stdout
    return any(line.startswith(f"{kind}:0") for line in listing.splitlines())


def has_sanitizers():
    return "sanitizers:  yes" in lionet("--version", cwd=".").stdout


def read_checkpoint(path):
    """Each tensor of a safetensors file by name, flat."""
    data = Path(path).read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8:8 + size])
    del header["__metadata__"]
    body = data[8 + size:]
    return {name: array.array("f", body[slice(*entry["data_offsets"])])
            for name, entry in header.items()}


def largest_difference(ours, theirs):
    """Over the tensors that `theirs` has. A NaN counts as infinitely far."""
    gaps = (abs(a - b) for name in theirs for a, b in zip(ours[name], theirs[name], strict=True))
    return max(gap if gap >= 0 else float("inf") for gap in gaps)


def write_idx(path, shape, values):
    Path(path).write_bytes(struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)
                           + bytes(values))


def npy_header(shape, kind):
    """All of a .npy file but its values. `kind` is a type code of the `array` module."""
    descr = {"h": "<i2", "i": "<i4", "f": "<f4", "d": "<f8"}[kind]
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {tuple(shape)}, }}"
    return b"\x93NUMPY\1\0" + struct.pack("<H", 118) + text.ljust(117).encode() + b"\n"


def npy_bytes(shape, values, kind="f"):
    return npy_header(shape, kind) + array.array(kind, values).tobytes()


def write_npy(path, shape, values, kind="f"):
    Path(path).write_bytes(npy_bytes(shape, values, kind))


def write_stripes(folder, name, count):
    """8x8 images of three classes, each with a bright row of its own in noise, as IDX files."""
    draw = random.Random(name)
    labels = [draw.randrange(3) for _ in range(count)]
    pixels = [draw.randrange(100) + 120 * (y == 2 * label + 1)
              for label in labels for y in range(8) for _ in range(8)]
    write_idx(Path(folder, f"{name}-images"), [count, 8, 8], pixels)
    write_idx(Path(folder, f"{name}-labels"), [count], labels)


# All that could depend on placement: shuffling, dropout, batch norm, an updater with state, a test
# set of prime size, and a batch that no small number of micro-batches divides.
STRIPES_JOB = """\
name: "stripes"
train_steps: 12
disp_freq: 4
train_one_batch { alg: kBP }
updater { type: kAdam learning_rate { type: kFixed base_lr: 0.003 } }
neuralnet {
  layer { name: "data" type: kInput include: kTrain store_conf {
    backend: "idx" path: "train-images" label_path: "train-labels"
    batchsize: 13 shape: [1, 8, 8] mean_value: 64 std_value: 64 shuffle: true } }
  layer { name: "data" type: kInput include: kTest store_conf {
    backend: "idx" path: "test-images" label_path: "test-labels"
    batchsize: 8 shape: [1, 8, 8] mean_value: 64 std_value: 64 } }
  layer { name: "conv" type: kConvolution srclayers: "data" convolution_conf { num_filters: 5 } }
  layer { name: "relu" type: kReLU srclayers: "conv" }
  layer { name: "norm" type: kBatchNorm srclayers: "relu" }
  layer { name: "pool" type: kCPooling srclayers: "norm" pooling_conf { kernel: 2 } }
  layer { name: "drop" type: kDropout srclayers: "pool" dropout_conf { dropout_ratio: 0.2 } }
  layer { name: "scores" type: kInnerProduct srclayers: "drop" innerproduct_conf { num_output: 3 } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "data"] }
}
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class JobTest(unittest.TestCase):
    """Each test has a folder of its own, with the stripes job as job.conf and its data."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        write_stripes(self.folder, "train", 101)
        write_stripes(self.folder, "test", 37)
        self.job = self.folder / "job.conf"
        self.job.write_text(STRIPES_JOB + "deterministic: true\n" * (DEVICE != "cpu"))

    def edit_job(self, old, new):
        text = self.job.read_text()
        self.assertIn(old, text)
        self.job.write_text(text.replace(old, new, 1))

    @staticmethod
    def with_defaults(arguments):
        defaults = {"--device": DEVICE, "--threads": "1"}
        # CUDA's own default is tf32, and its results are compared with float32's.
        if "cuda" in str(dict(itertools.pairwise(arguments)).get("--device", DEVICE)):
            defaults["--precision"] = "fp32"
        added = [word for pair in defaults.items() if pair[0] not in arguments for word in pair]
        return [*map(str, arguments), *added]

    def succeed(self, *arguments, env=None):
        return self.run_as_given(*self.with_defaults(arguments), env=env)

    def run_as_given(self, *arguments, env=None):
        run = lionet(*arguments, cwd=self.folder, env=env)
        self.assertEqual(run.returncode, 0, run.stderr)
        self.assertNotIn("Recovering", run.stderr)  # Recovery must not hide a crash.
        return run

    def refuse(self, arguments, *texts, status=2, env=None):
        """The command ends with one message, which holds every one of `texts`."""
        run = lionet(*self.with_defaults(arguments), cwd=self.folder, env=env)
        self.assertEqual(run.returncode, status, run.stderr)
        messages = [line for line in run.stderr.splitlines() if line.startswith("lionet: ")]
        self.assertEqual(len(messages), 1, run.stderr)
        self.assertEqual(run.stderr.splitlines()[-1], messages[0])
        for text in texts:
            self.assertIn(text, messages[0])
        return messages[0]

    def train(self, workspace, *options, env=None):
        """Trains job.conf, and returns its last checkpoint."""
        self.succeed("train", "job.conf", "--workspace", workspace, *options, env=env)
        return self.checkpoint(workspace)

    def checkpoint_steps(self, workspace):
        files = (self.folder / workspace / "checkpoint").glob("step*.safetensors")
        return sorted(int(file.stem[4:]) for file in files)

    def checkpoint(self, workspace, step=None):
        step = self.checkpoint_steps(workspace)[-1] if step is None else step
        return read_checkpoint(self.folder / workspace / f"checkpoint/step{step}.safetensors")

    def metrics(self, workspace, phase):
        lines = (self.folder / workspace / "metrics.jsonl").read_text().splitlines()
        return [line for line in map(json.loads, lines) if line["phase"] == phase]

    def wait_until(self, holds, seconds=PATIENCE):
        deadline = time.monotonic() + seconds
        while not holds():
            self.assertLess(time.monotonic(), deadline, "waited in vain")
            time.sleep(0.02)

    def start_endless(self, workspace, *options, hangup=signal.SIG_DFL):
        """Starts a job that will not end by itself. Returns it, in training, and its processes."""
        arguments = ["train", "job.conf", "--workspace", workspace, "--steps", 10**9, "--set",
                     "disp_freq: 1000000", *options]
        driver = subprocess.Popen([LIONET, *self.with_defaults(arguments)], cwd=self.folder,
                                  text=True, stderr=subprocess.PIPE, start_new_session=True,
                                  preexec_fn=lambda: signal.signal(signal.SIGHUP, hangup))
        self.addCleanup(driver.communicate)
        self.addCleanup(driver.kill)
        metrics = self.folder / workspace / "metrics.jsonl"
        self.wait_until(lambda: driver.poll() is not None
                        or (metrics.exists() and metrics.stat().st_size > 0))
        self.assertIsNone(driver.poll())
        return driver, json.loads((self.folder / workspace / "processes.json").read_text())
