"""However a job ends, its good steps are saved; and no command loses a file unasked."""

import contextlib
import json
import os
import shutil
import signal
import struct
import subprocess
import unittest

from disturbed import FIVE_SHARDS, SEPARATE, DisturbedTest, kill, once, recovery
from harness import LIONET, PATIENCE, npy_header, read_checkpoint, write_stripes

HOSTED = ["--workers", 2, *FIVE_SHARDS]
SPLIT = ["--workers", 2, "--set", "neuralnet { partition_dim: 1 }"]
TOPOLOGIES = {"lone": [], "hosted": HOSTED, "separate": SEPARATE, "split": SPLIT}
ENDLESS = ["--steps", 10**9]

# Arrays so large that their records are checked only as they are read.
STREAMED_JOB = """\
train_steps: 20
updater { type: kAdam learning_rate { type: kFixed base_lr: 0.01 } }
neuralnet {
  layer { name: "data" type: kInput include: kTrain
          store_conf { path: "x.npy" label_path: "y.npy" batchsize: 10 shuffle: false } }
  layer { name: "data" type: kInput include: kVal
          store_conf { path: "v.npy" label_path: "y.npy" batchsize: 10 } }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 2 } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "data"] }
}
"""
ROWS, WIDTH = 70000, 1000


def write_sparse(path, kind, shape, places):
    """A .npy of 4-byte numbers: zeros, but for `places`, which maps an index to bytes."""
    with open(path, "wb") as file:
        start = file.write(npy_header(shape, kind))
        file.truncate(start + 4 * shape[0] * (shape[1] if len(shape) > 1 else 1))
        for index, value in places.items():
            file.seek(start + 4 * index)
            file.write(value)


def metadata(path):
    data = path.read_bytes()
    return json.loads(data[8:8 + struct.unpack_from("<Q", data)[0]])["__metadata__"]


class Endings(DisturbedTest):
    def assert_saved(self, workspace, step, *options):
        self.assertEqual(self.checkpoint_steps(workspace), [step])
        self.assertEqual(self.checkpoint(workspace),
                         self.train(f"{workspace}-calm", *options, "--steps", step))

    def test_every_signal_of_a_scheduler_to_the_whole_group(self):
        for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGQUIT):
            with self.subTest(number.name):
                self.addCleanup(signal.signal, number, signal.signal(number, signal.SIG_DFL))
                driver, _ = self.start_endless(number.name, "--servers", 1)
                os.killpg(driver.pid, number)
                self.assertEqual(driver.wait(PATIENCE), 128 + number)
                self.assertNotIn("Recovering", driver.stderr.read())
                self.assertGreater(self.checkpoint_steps(number.name)[-1], 0)

    def test_a_limit_on_a_workers_cpu_time(self):
        driver, processes = self.start_endless("run")
        os.kill(processes[1]["pid"], signal.SIGXCPU)
        self.assertEqual(driver.wait(PATIENCE), 128 + signal.SIGXCPU)
        self.assertGreater(self.checkpoint_steps("run")[-1], 0)

    def test_a_signal_that_is_delivered_twice_is_one_ctrl_c(self):
        def interrupt(_):
            os.kill(self.driver.pid, signal.SIGINT)
            os.killpg(self.driver.pid, signal.SIGINT)

        self.disturb("run", ENDLESS, once("step", 3, interrupt), status=128 + signal.SIGINT,
                     start_new_session=True)
        self.assertGreater(self.checkpoint_steps("run")[-1], 3)

    def test_a_signal_in_a_test_that_would_not_end(self):
        long_test = ["--set", "test_after: 7 test_freq: 100 test_steps: 2000000000"]
        for name, topology in TOPOLOGIES.items():
            with self.subTest(name):
                stop = once("evaluate", 7, lambda _: self.driver.terminate())
                self.disturb(name, [*topology, *long_test], stop, status=128 + signal.SIGTERM)
                self.assert_saved(name, 7, *topology)

    def write_streamed(self, bad_file=None):
        self.job.write_text(STREAMED_JOB + "validate_steps: 9")
        write_sparse(self.folder / "y.npy", "i", (ROWS,),
                     {row: struct.pack("<i", 1) for row in range(0, 300, 3)})
        for number, name in enumerate(("x.npy", "v.npy")):
            values = {row * WIDTH + row % 7: struct.pack("<f", row % 3 + number)
                      for row in range(300)}
            if name == bad_file:
                values[79 * WIDTH + 9] = struct.pack("<f", float("nan"))  # In the eighth batch.
            write_sparse(self.folder / name, "f", (ROWS, WIDTH), values)

    def test_a_bad_record_in_training_or_in_a_validation(self):
        for file, step, schedule in [("x.npy", 7, []),
                                     ("v.npy", 5, ["--set", "validate_after: 5 validate_freq: 9"])]:
            for name, topology in TOPOLOGIES.items():
                with self.subTest(file=file, topology=name):
                    self.write_streamed(file)
                    self.refuse(["train", "job.conf", "--workspace", f"{name}{step}", *topology,
                                 *schedule], file)
                    self.write_streamed()
                    self.assert_saved(f"{name}{step}", step, *topology)

    def test_restarts_that_are_used_up(self):
        self.disturb("run", [*SEPARATE, *recovery("max_restarts: 0")], once("push", 7, kill),
                     status=1)
        self.assert_saved("run", 7, *FIVE_SHARDS)

    def test_a_replaced_worker_that_finds_other_data(self):
        calm = self.train("calm", *FIVE_SHARDS, "--steps", 7)

        def change_and_kill(process):
            write_stripes(self.folder, "other", 101)
            (self.folder / "other-images").replace(self.folder / "train-images")
            kill(process)

        said = self.disturb("run", SEPARATE, once("push", 7, change_and_kill), status=2)
        self.assertIn("data differs", said.splitlines()[-1])
        self.assertEqual(self.checkpoint("run", 7), calm)

    def start_into(self, pipe, workspace, *options):
        arguments = ["train", "job.conf", "--workspace", workspace, "--set", "disp_freq: 1"]
        driver = subprocess.Popen([LIONET, *self.with_defaults([*arguments, *options])],
                                  cwd=self.folder, stdout=pipe, stderr=pipe)
        self.addCleanup(driver.wait)
        self.addCleanup(driver.kill)
        os.close(pipe)
        return driver

    def full_pipe(self):
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writer, b"\n" * 4096)
        os.set_blocking(writer, True)
        return open(reader, "rb"), writer

    def test_output_that_is_blocked_or_closed(self):
        for name in ("blocked", "closed"):
            reader, writer = self.full_pipe()
            with self.subTest(name), reader:
                if name == "closed":
                    reader.close()
                driver = self.start_into(writer, name, *ENDLESS, "--set", "checkpoint_freq: 50")
                self.wait_until(lambda name=name: 100 in self.checkpoint_steps(name))
                driver.terminate()
                self.assertEqual(driver.wait(PATIENCE), 128 + signal.SIGTERM)
                self.assertEqual(self.checkpoint_steps(name)[-1],
                                 self.metrics(name, "train")[-1]["step"] + 1)

    def test_a_late_reader_loses_no_line(self):
        reader, writer = self.full_pipe()
        with reader:
            self.start_into(writer, "run", "--steps", 40, "--set", "checkpoint_freq: 5")
            self.wait_until(lambda: 5 in self.checkpoint_steps("run"))
            lines = reader.read().decode().splitlines()
        steps = [int(line.split()[2]) for line in lines if line.startswith("train ")]
        self.assertEqual(steps, list(range(40)))
        self.assertEqual(json.loads(lines[-1]), self.metrics("run", "test")[0])


class Files(DisturbedTest):
    # From step 6 on the rate is so high that the loss only gets worse.
    BEST_AT_6 = ("--set", 'validate_freq: 3 keep_best: "loss" updater { type: kSGD learning_rate { '
                 "type: kFixedStep fixedstep_conf { step: [0, 6] step_lr: [0.05, 30] } } }")

    def setUp(self):
        super().setUp()
        self.edit_job("include: kTest", "include: [kTest, kVal]")

    def best(self, workspace):
        return self.folder / workspace / "checkpoint/best.safetensors"

    def best_step(self, workspace):
        return int(metadata(self.best(workspace))["step"])

    def test_a_removed_workspace_comes_back(self):
        def remove(_):
            self.wait_until(lambda: "val    step 9" in (self.folder / "run/log/driver.log")
                            .read_text())
            (self.folder / "run").rename(self.folder / "gone")
            shutil.rmtree(self.folder / "gone", ignore_errors=True)

        calm = self.train("calm", *self.BEST_AT_6)
        self.disturb("run", self.BEST_AT_6, once("step", 10, remove))
        self.assertEqual(self.checkpoint("run"), calm)
        self.assertEqual(read_checkpoint(self.best("run")), read_checkpoint(self.best("calm")))
        self.assertEqual(self.metrics("run", "val"), self.metrics("calm", "val"))
        log = (self.folder / "run/log/driver.log").read_text()
        self.assertRegex(log, r"(?s)train  step 0 .*train  step 11 ")

    def test_a_job_that_has_taken_its_place_is_left_alone(self):
        self.train("other", "--steps", 3)
        before = sorted(path.relative_to(self.folder / "other")
                        for path in (self.folder / "other").rglob("*"))
        metrics = self.metrics("other", "train")

        def replace(_):
            (self.folder / "run").rename(self.folder / "moved")
            (self.folder / "other").rename(self.folder / "run")

        self.disturb("run", ["--set", "disp_freq: 0"], once("step", 6, replace))
        self.assertEqual(self.checkpoint("run-2"), self.train("calm"))
        self.assertEqual(self.metrics("run", "train"), metrics)
        self.assertEqual(sorted(path.relative_to(self.folder / "run")
                                for path in (self.folder / "run").rglob("*")), before)

    def test_the_best_outlasts_its_metrics_with_or_without_a_record(self):
        self.train("run", "--steps", 9, *self.BEST_AT_6)
        self.train("six", "--steps", 6, *self.BEST_AT_6)
        for name, source in [("recorded", self.best("run")),
                             ("plain", self.folder / "six/checkpoint/step6.safetensors")]:
            with self.subTest(name):
                self.best(name).parent.mkdir(parents=True)
                shutil.copy(self.best("run").with_name("step9.safetensors"), self.best(name).parent)
                shutil.copy(source, self.best(name))
                self.assertEqual(self.train(name, "--resume", *self.BEST_AT_6),
                                 self.train(f"{name}-calm", *self.BEST_AT_6))
                self.assertEqual(self.best(name).read_bytes(), source.read_bytes())

    def test_going_back_loses_no_checkpoint_and_keeps_the_best_of_the_line(self):
        options = [*self.BEST_AT_6, "--set", "checkpoint_freq: 3"]
        folder = self.folder / "run/checkpoint"

        def go_back(path, *more):
            before = {file.read_bytes() for file in folder.rglob("*.safetensors")}
            self.train("run", *options, "--resume", "--checkpoint", folder / path, *more)
            after = {file.read_bytes() for file in folder.rglob("*.safetensors")}
            self.assertEqual(len(before - after), 0)

        self.train("run", *options)
        first_best = read_checkpoint(self.best("run"))
        for rate in (20, 25):
            go_back("step3.safetensors", "--set",
                    f"updater {{ learning_rate {{ type: kFixed base_lr: {rate} }} }}")
            lowest = min(self.metrics("run", "val")[1:], key=lambda line: line["loss"])
            self.assertEqual(self.best_step("run"), lowest["step"])
        go_back("superseded/step9.safetensors")
        self.assertEqual(read_checkpoint(self.best("run")), first_best)

    def test_a_best_alone_or_of_another_metric_is_not_replaced(self):
        self.train("run", "--steps", 0, "--set", 'keep_best: "loss"')
        best = self.best("run").read_bytes()
        (self.folder / "run/checkpoint/step0.safetensors").unlink()
        self.refuse(["train", "job.conf", "--workspace", "run"], "best", "--overwrite")
        self.train("run", "--resume", "--checkpoint", self.best("run"), "--steps", 60, "--set",
                   'keep_best: "accuracy"')
        self.assertEqual(self.best_step("run"), 60)
        self.assertEqual((self.folder / "run/checkpoint/superseded/best.safetensors").read_bytes(),
                         best)

    def test_overwrite_spares_what_the_job_reads(self):
        state = self.train("run")
        self.refuse(["train", "job.conf", "--workspace", "run", "--overwrite", "--set",
                     'checkpoint_path: "run/checkpoint/step12.safetensors"'], "step12")
        self.assertEqual(self.checkpoint("run"), state)

    def write_rows_to(self, path, kind="kCSVOutput"):
        self.edit_job('  layer { name: "loss"',
                      f'  layer {{ name: "rows" type: {kind} srclayers: "scores" '
                      f'store_conf {{ path: "{path}" }} }}\n  layer {{ name: "loss"')
        return self.folder / path

    def test_an_output_file_is_that_of_an_unbroken_run(self):
        file = self.write_rows_to("rows.bin", "kRecordOutput")
        options = [*SEPARATE, "--set", "checkpoint_freq: 4 validate_freq: 4 test_freq: 3"]
        self.train("calm", *options)
        whole = file.read_bytes()

        def kill_the_driver(point):
            if (point.place, point.file) == ("rename", "step8.safetensors"):
                kill(point.process)

        self.disturb("run", options, kill_the_driver, status=-signal.SIGKILL)
        self.train("run", "--resume", "--steps", 9, *options)
        self.train("run", "--resume", *options)
        self.assertEqual(file.read_bytes(), whole)

    def test_an_output_file_replaces_nothing_of_value(self):
        file = self.write_rows_to("rows.csv")
        self.train("run", "--steps", 4)
        rows = file.read_bytes()
        self.refuse(["test", "job.conf", "--workspace", "run"], "rows of the training run")
        self.assertEqual(file.read_bytes(), rows)
        file.write_text("mine")
        self.train("run", "--resume")
        self.assertEqual((self.folder / "rows.csv.1").read_text(), "mine")
        self.edit_job("rows.csv", "run/checkpoint/step4.safetensors")
        self.refuse(["train", "job.conf", "--workspace", "other"], "which is a checkpoint")


if __name__ == "__main__":
    unittest.main()
