"""Large checkpoints with frozen weights are folders that share them. Here the limit is 0."""

import json
import os
import random
import shutil
import signal
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from disturbed import DisturbedTest, kill, once
from harness import lionet, read_checkpoint

LIMIT = "LIONET_WHOLE_CHECKPOINT_BYTES"
WIDTH = 512
JOB = f"""\
train_steps: 12 checkpoint_freq: 4 checkpoint_path: "base.safetensors"
cluster {{ batch_shards: 2 }}
updater {{ type: kAdam learning_rate {{ type: kFixed base_lr: 0.003 }} }}
neuralnet {{
  layer {{ name: "data" type: kInput include: kTrain store_conf {{ path: "train-images"
    label_path: "train-labels" batchsize: 13 shape: [1, 8, 8] std_value: 255 shuffle: true }} }}
  layer {{ name: "data" type: kInput include: [kTest, kVal] store_conf {{ path: "test-images"
    label_path: "test-labels" batchsize: 8 shape: [1, 8, 8] std_value: 255 }} }}
  layer {{ name: "base" type: kInnerProduct frozen: true
          innerproduct_conf {{ num_output: {WIDTH} }} }}
  layer {{ name: "tanh" type: kTanh }}
  layer {{ name: "scores" type: kInnerProduct innerproduct_conf {{ num_output: 3 }} }}
  layer {{ name: "loss" type: kSoftmaxLoss srclayers: ["scores", "data"] }}
}}
"""
# From step 6 on the decay wipes the weights out in each step, so the loss is worse.
BEST_AT_6 = ("--set", 'validate_freq: 3 keep_best: "loss" checkpoint_freq: 3 '
             "updater { type: kSGD weight_decay: 1 learning_rate { type: kFixedStep "
             "fixedstep_conf { step: [0, 6] step_lr: [0.01, 1] } } }")


def published_weights(seed=0):
    """A safetensors file of the frozen layer, in bfloat16."""
    draw, header, body = random.Random(seed), {}, b""
    for name, shape in [("base.weight", [WIDTH, 64]), ("base.bias", [WIDTH, 1])]:
        values = b"".join(struct.pack("<f", draw.gauss(0, 0.1))[2:]
                          for _ in range(shape[0] * shape[1]))
        header[name] = {"dtype": "BF16", "shape": shape,
                        "data_offsets": [len(body), len(body) + len(values)]}
        body += values
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def clones_files(folder):
    """Whether the file system has reflinks."""
    return subprocess.run(["cp", "--reflink=always", "job.conf", "clone"], cwd=folder,
                          capture_output=True, check=False).returncode == 0


class Folders(DisturbedTest):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ, {LIMIT: "0"}))
        self.job.write_text(JOB + "deterministic: true\n")
        self.base = self.folder / "base.safetensors"
        self.base.write_bytes(published_weights())

    def at(self, workspace, name=""):
        return self.folder / workspace / "checkpoint" / name

    def names(self, workspace):
        return {path.name for path in self.at(workspace).glob("[!.]*")}

    def fit(self, workspace, *options):
        return self.succeed("train", "job.conf", "--workspace", workspace, *options).stderr

    def as_one_file(self, workspace, *options):
        with mock.patch.dict(os.environ):
            del os.environ[LIMIT]
            return self.train(workspace, *options)

    def assert_state(self, folder, whole):
        self.assertEqual(read_checkpoint(folder / "state.safetensors"),
                         {name: values for name, values in whole.items() if "base" not in name})

    def frozen_files(self, folder):
        return sorted(folder.rglob("frozen-*.safetensors"))

    def assert_one_copy(self, workspace):
        files = self.frozen_files(self.at(workspace))
        self.assertEqual(len(files), len(list(self.at(workspace).rglob("state.safetensors"))))
        self.assertEqual(len({file.stat().st_ino for file in files}), 1)
        return files[0]

    def exported(self, *source):
        self.run_as_given("export", *source, "--output", "out.safetensors")
        weights = read_checkpoint(self.folder / "out.safetensors")
        (self.folder / "out.safetensors").unlink()
        return weights

    def test_they_share_the_published_file_and_need_nothing_outside(self):
        whole = self.as_one_file("whole")
        self.fit("run", "--steps", 8, "--workers", 2)
        self.assertEqual(self.names("run"), {"step0", "step4", "step8"})
        shared = self.assert_one_copy("run")
        self.assertEqual(shared.read_bytes(), self.base.read_bytes())
        self.assertTrue(shared.samefile(self.base) or clones_files(self.folder))

        self.base.unlink()
        shutil.copytree(self.at("run", "step4"), self.folder / "copy")
        self.fit("run", "--resume")
        self.assert_state(self.at("run", "step12"), whole)
        self.assert_one_copy("run")
        weights = self.exported("whole")
        for source in (["run"], ["run/checkpoint/step12/"],
                       ["run/checkpoint/step12/state.safetensors"],
                       ["job.conf", "--checkpoint", "run/checkpoint/step12"]):
            self.assertEqual(self.exported(*source), weights)
        answers = [self.succeed("predict", source, "--input", "test-images").stdout
                   for source in ("whole", "run/checkpoint/step12")]
        self.assertEqual(answers[0], answers[1])
        self.assertGreaterEqual(len(answers[0].splitlines()), 37)

        shutil.rmtree(self.folder / "run")
        self.assertEqual(self.as_one_file("again", "--resume", "--checkpoint", "copy"), whole)
        self.edit_job("base.safetensors", "copy")
        self.assertIn("Loaded 4 parameters from", self.fit("child", "--steps", 0))
        (copied,) = self.frozen_files(self.folder / "copy")
        self.assertTrue(self.assert_one_copy("child").samefile(copied))

    def test_weights_that_cannot_be_linked_are_written_once(self):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
            if Path(other).stat().st_dev == self.folder.stat().st_dev:
                self.skipTest("no second file system")
            self.base.symlink_to(shutil.move(self.base, other))
            self.as_one_file("whole")
            self.fit("run")
        self.assertLess(self.assert_one_copy("run").stat().st_size, 2.1 * 65 * WIDTH)  # In bf16.
        self.assertEqual(self.exported("run"), self.exported("whole"))

        self.edit_job('checkpoint_path: "base.safetensors"', "")
        self.as_one_file("random-whole")
        self.fit("random")
        self.assert_one_copy("random")
        self.assertEqual(self.exported("random"), self.exported("random-whole"))

    def test_a_run_of_whole_files_goes_on_in_folders(self):
        whole = self.as_one_file("whole", *BEST_AT_6)
        self.as_one_file("run", *BEST_AT_6, "--steps", 3)
        self.fit("run", *BEST_AT_6, "--resume")
        self.assertEqual(self.names("run"), {"step0.safetensors", "step3.safetensors", "step6",
                                             "step9", "step12", "best"})
        self.assert_state(self.at("run", "step12"), whole)
        self.assertEqual(self.exported("run"), self.exported("whole"))

    def test_pruning_and_overwriting_leave_the_original_and_a_users_notes(self):
        def stop_after_six():
            if self.said.count("Saved") >= 6 and "Stopping" not in self.said:
                self.driver.terminate()

        options = ["--steps", 10**9, "--set", "checkpoint_seconds: 0.01 checkpoint_freq: 0"]
        self.disturb("run", options, idle=stop_after_six, status=128 + signal.SIGTERM)
        self.assertIn(len(self.names("run")), (2, 3))
        kept = self.assert_one_copy("run").parent
        self.refuse(["train", "job.conf", "--workspace", "run"], "--resume")
        self.refuse(["train", "job.conf", "--workspace", "run", "--overwrite", "--set",
                     f'checkpoint_path: "{kept}"'], "would remove")
        (kept / "notes.txt").write_text("good")
        self.fit("run", "--overwrite", "--steps", 0)
        self.assertEqual(self.names("run"), {"step0", kept.name})
        self.assertEqual(os.listdir(kept), ["notes.txt"])
        self.assertEqual(self.base.read_bytes(), published_weights())

    def test_the_best_is_replaced_set_aside_and_chosen_again(self):
        self.as_one_file("whole", *BEST_AT_6)
        self.fit("run", *BEST_AT_6)
        self.assertEqual(self.exported("run"), self.exported("run/checkpoint/step6"))
        self.assertEqual(len(os.listdir(self.at("run", "best"))), 3)
        for step, best in [(9, 6), (3, 3)]:
            self.fit("run", *BEST_AT_6, "--resume", "--checkpoint", f"run/checkpoint/step{step}/",
                     "--steps", step)
            self.assertEqual(self.exported("run"),
                             self.exported(f"whole/checkpoint/step{best}.safetensors"))
        self.assertEqual(set(os.listdir(self.at("run", "superseded/2"))),
                         {"step6", "step9", "best", ".best"})
        self.fit("other", *BEST_AT_6, "--resume", "--checkpoint",
                 "run/checkpoint/superseded/2/step9/")
        self.assertEqual(self.exported("other"), self.exported("whole"))
        self.assert_one_copy("run")

    def test_kills_and_a_removed_workspace(self):
        def kill_the_driver(point):
            if (point.place, point.file) == ("rename", "step6"):
                kill(point.process)

        def remove(_):
            log = self.folder / "run/log/driver.log"
            self.wait_until(lambda: "val    step 9" in log.read_text())
            (self.folder / "run").rename(self.folder / "gone")
            shutil.rmtree(self.folder / "gone", ignore_errors=True)

        whole = self.as_one_file("whole", *BEST_AT_6)
        self.disturb("run", BEST_AT_6, kill_the_driver, status=-signal.SIGKILL)
        self.assertNotIn("step6", self.names("run"))
        self.base.unlink()
        self.disturb("run", [*BEST_AT_6, "--resume", "--workers", 2], once("step", 7, kill))
        self.assertEqual(self.names("run"), {"step0", "step3", "step6", "step9", "step12", "best"})
        self.assert_state(self.at("run", "step12"), whole)

        self.base.write_bytes(published_weights())
        shutil.rmtree(self.folder / "run")
        self.disturb("run", [*BEST_AT_6, "--set", "checkpoint_freq: 0"], once("step", 10, remove))
        self.base.unlink()
        self.assertEqual(self.exported("run"), self.exported("whole"))
        self.assert_state(self.at("run", "step12"), whole)

    def test_a_frozen_file_that_is_overwritten_or_missing_is_named_and_can_be_mended(self):
        def overwrite(_):
            self.frozen_files(self.at("run", "step4"))[0].write_bytes(published_weights(seed=1))

        whole = self.as_one_file("whole")
        said = self.disturb("run", ["--steps", 10**6], once("step", 8, overwrite), status=2)
        self.assertRegex(said, r"frozen-\w+-base.safetensors has been changed")
        self.refuse(["test", "run/checkpoint/step8"], "base.safetensors has been changed", "mend")
        shared = self.assert_one_copy("run")
        shared.write_bytes(b"")
        self.refuse(["test", "run/checkpoint/step8"], "base.safetensors has been changed")
        shared.write_bytes(published_weights())
        self.fit("again", "--resume", "--checkpoint", "run/checkpoint/step8")
        self.assert_state(self.at("again", "step12"), whole)

        refusal = lionet("export", "run", "--output", shared, cwd=self.folder)
        self.assertIn("part of a checkpoint", refusal.stderr)
        shutil.copy(self.at("run", "step8/state.safetensors"), self.folder / "alone.safetensors")
        self.refuse(["test", "job.conf", "--checkpoint", "alone.safetensors"], "folder whole")
        (index,) = self.at("again", "step12").glob("*.json")
        index.write_text(index.read_text().replace("BF16", "F16"))
        self.refuse(["test", "again/checkpoint/step12"], index.name, "checksum")


if __name__ == "__main__":
    unittest.main()
