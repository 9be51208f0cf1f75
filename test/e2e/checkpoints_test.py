"""Timed and best checkpoints, a kill in mid-write, a full disk, and files of format 1."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
import unittest

from disturbed import FIVE_SHARDS, SEPARATE, DisturbedTest, kill, once, recovery
from drill import digests
from harness import LIONET, PATIENCE, SOURCE_DIR, largest_difference, read_checkpoint

VALIDATED = ["--set", "validate_freq: 3"]


class Checkpoints(DisturbedTest):
    def test_only_timed_ones_are_pruned_and_each_resumes_exactly(self):
        split = ["--workers", 2, "--set", "neuralnet { partition_dim: 1 }"]
        for name, topology in [("lone", []), ("separate", SEPARATE), ("split", split)]:
            with self.subTest(name):
                def stop_after_four():
                    if self.said.count("Saved") >= 6 and "Stopping" not in self.said:
                        self.driver.terminate()

                options = [*topology, "--set", "checkpoint_seconds: 0.01 checkpoint_freq: 1000000 "
                                               "checkpoint_after: 1 disp_freq: 0"]
                self.disturb(name, ["--steps", 10**6, *options], lambda _: time.sleep(0.001),
                             idle=stop_after_four, status=128 + signal.SIGTERM)
                scheduled, *timed, last = self.checkpoint_steps(name)
                self.assertEqual(scheduled, 1)
                self.assertIn(len(timed), (1, 2))  # The last may have been a timed one too.
                state = self.checkpoint(name)
                older = f"{name}/checkpoint/step{timed[0]}.safetensors"
                again = ["--resume", "--checkpoint", older, "--steps", last, *topology]
                self.assertEqual(self.train(name, *again), state)

    def test_a_kill_in_mid_write_loses_only_that_file(self):
        options = ["--set", "checkpoint_freq: 4"]
        calm = self.train("calm", *options)
        for place in ("write", "rename"):
            with self.subTest(place):
                def strike(point, place=place):
                    if (point.place, point.file) == (place, "step8.safetensors"):
                        kill(point.process)

                self.disturb(place, options, strike, status=-signal.SIGKILL)
                self.assertEqual(self.checkpoint_steps(place), [0, 4])
                self.assertEqual(self.train(place, "--resume", *options), calm)
                self.assertEqual(sorted(os.listdir(self.folder / place / "checkpoint")),
                                 sorted(os.listdir(self.folder / "calm/checkpoint")))

    def limit_files(self, size):
        """A write past this size then fails in the driver, as one on a full disk does."""
        resource.prlimit(self.driver.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def test_a_full_disk_is_a_warning_until_there_is_room_again(self):
        def fill_and_free(point):
            if point.place == "step" and point.step == 1:
                self.limit_files(200)
            if point.place == "step" and point.step == 11:
                fill_and_free.held = point.process
                return "hold"
            return None

        def free():
            if "Trying again" in self.said and "tries again" in self.said and fill_and_free.held:
                self.limit_files(resource.RLIM_INFINITY)
                fill_and_free.held.release()
                fill_and_free.held = None
        fill_and_free.held = None

        options = ["--set", "checkpoint_freq: 100 checkpoint_after: 5"]
        said = self.disturb("run", options, fill_and_free, idle=free)
        self.assertRegex(said, r"Warning: cannot write run/checkpoint/step5.*Trying again")
        self.assertEqual(self.checkpoint("run"), self.train("calm"))
        self.assertEqual([line["step"] for line in self.metrics("run", "train")], [0, 4, 8, 11])

    def test_a_disk_that_stays_full_fails_the_job_at_its_end(self):
        def fill(point):
            if point.place == "step":
                self.limit_files(200)

        said = self.disturb("run", recovery("wait_seconds: 4"), fill, status=1)
        self.assertIn("train  step 11", said)
        self.assertRegex(said.splitlines()[-1], "^lionet: cannot write run/checkpoint/step12")

    def test_a_disk_that_hangs_is_named(self):
        def hang(point):
            return "hold" if point.file == "step12.safetensors" else None

        said = self.disturb("run", recovery("wait_seconds: 4"), hang, status=1)
        self.assertRegex(said.splitlines()[-1], "^lionet: the driver on host .* writing .*step12")

    def test_resuming_at_and_between_epochs_sees_the_same_samples(self):
        self.keep_a_ledger()
        options = ["--batch", 101 // 2 + 1, *FIVE_SHARDS]
        self.train("whole", "--steps", 103, *options)
        whole = self.ledger()
        for step in (3, 101):  # In the second epoch, and where an epoch ends.
            self.train(f"run{step}", "--steps", step, *options)
            self.train(f"run{step}", "--resume", "--steps", step + 2, "--workers", 2, *options)
            self.assertEqual(self.ledger(), whole[:(step + 2) * 51])

    def test_local_sgd_keeps_its_outer_momentum(self):
        options = ["--set", "cluster { nworker_groups: 2 local_sgd { steps: 3 } } "
                            "updater { type: kSGD learning_rate { base_lr: 0.05 } }"]
        self.train("parts", "--steps", 6, *options)
        self.assertLess(largest_difference(self.train("parts", "--resume", *options),
                                           self.train("whole", *options)), 1e-6)

    def validate_on_the_test_set(self):
        self.edit_job("include: kTest", "include: [kTest, kVal]")

    def test_the_best_validation_is_kept_through_a_resume(self):
        self.validate_on_the_test_set()
        # From step 6 on the rate is so high that the loss only gets worse.
        options = ["--workers", 2, *VALIDATED, "--set", 'keep_best: "loss" updater { type: kSGD '
                   "learning_rate { type: kFixedStep "
                   "fixedstep_conf { step: [0, 6] step_lr: [0.05, 30] } } }"]
        self.train("run", "--steps", 9, *options)
        self.train("run", "--resume", *options)
        lines = self.metrics("run", "val")
        self.assertEqual([line["step"] for line in lines], [0, 3, 6, 9, 12])
        self.assertEqual(min(lines, key=lambda line: line["loss"])["step"], 6)
        self.assertEqual(self.checkpoint_steps("run"), [9, 12])
        self.assertEqual(read_checkpoint(self.folder / "run/checkpoint/best.safetensors"),
                         self.train("six", "--steps", 6, *options))
        self.train("run", "--overwrite")
        self.assertEqual(os.listdir(self.folder / "run/checkpoint"), ["step12.safetensors"])

    def test_the_best_is_made_again_when_its_snapshot_dies_with_its_owner(self):
        self.validate_on_the_test_set()
        options = [*VALIDATED, "--set", 'keep_best: "loss" updater { type: kSGD learning_rate { '
                   "type: kFixedStep fixedstep_conf { step: [0, 6] step_lr: [0.05, 30] } } }"]
        for name, topology in [("lone", []), ("separate", SEPARATE)]:
            best = self.train(f"{name}-six", "--steps", 6, *topology, *options)
            for place in ("evaluate", "save", "step"):
                with self.subTest(topology=name, place=place):
                    self.disturb(name + place, [*topology, *options], once(place, 6, kill))
                    path = self.folder / (name + place) / "checkpoint/best.safetensors"
                    self.assertEqual(read_checkpoint(path), best)

    def test_a_best_closing_validation_outlasts_a_longer_run(self):
        self.validate_on_the_test_set()
        options = ["--set", 'keep_best: "loss"']
        best = self.train("run", *options)
        self.train("run", "--resume", "--steps", 14, *options,
                   "--set", "updater { learning_rate { base_lr: 3 } }")
        first, second = self.metrics("run", "val")
        self.assertLess(first["loss"], second["loss"])
        self.assertEqual(read_checkpoint(self.folder / "run/checkpoint/best.safetensors"), best)

    def test_a_fresh_start_keeps_no_figure_of_a_run_that_saved_nothing(self):
        (self.folder / "run").mkdir()
        (self.folder / "run/metrics.jsonl").write_text('{"phase":"val","step":0,"loss":1}\n')
        self.train("run")
        self.assertEqual(self.metrics("run", "val"), [])

    def test_a_name_that_no_checkpoint_could_hold_is_refused_before_training(self):
        self.job.write_bytes(self.job.read_text().replace('"conv"', '"größe"').encode("latin-1"))
        run = subprocess.run([LIONET, "check", "job.conf"], cwd=self.folder, capture_output=True,
                             timeout=PATIENCE, check=False)
        self.assertEqual(run.returncode, 2)
        self.assertRegex(run.stderr, rb"job.conf:\d+: layer .* save the job file as UTF-8")

    def test_keep_best_names_what_it_lacks(self):
        self.refuse(["train", "job.conf", "--set", 'keep_best: "loss"'], "keep_best", "kVal")
        self.validate_on_the_test_set()
        self.refuse(["train", "job.conf", "--set", 'keep_best: "iou"'], "'iou'", "accuracy")

    def test_a_checkpoint_of_format_1_opens_whole(self):
        stored = SOURCE_DIR / "test/e2e/format1/step6.safetensors"
        (self.folder / "run/checkpoint").mkdir(parents=True)
        shutil.copy(stored, self.folder / "run/checkpoint")
        self.assertEqual(self.train("copy", "--resume", "--checkpoint", stored, "--steps", 6),
                         read_checkpoint(stored))
        self.train("run", "--resume", "--steps", 60)
        self.assertGreater(self.metrics("run", "test")[-1]["accuracy"], 0.9)

    def test_a_released_workspace_is_used_and_resumed(self):
        """Lionet 0.1.0 wrote all of it, in 8 steps of each job."""
        shutil.copytree(SOURCE_DIR / "test/e2e/format1", self.folder / "old",
                        copy_function=shutil.copyfile)
        self.folder /= "old"
        for folder, _, _ in os.walk(self.folder):
            os.chmod(folder, 0o700)  # A distribution's sources may be read-only.
        for name in ("table", "numbers"):
            with self.subTest(name):
                before = self.metrics(name, "train")
                tested = json.loads(self.succeed("test", f"{name}.conf").stdout)
                self.assertAlmostEqual(tested["loss"], self.metrics(name, "test")[0]["loss"], 5)
                run = self.succeed("train", f"{name}.conf", "--resume", "--steps", 16)
                self.assertIn("Resuming at step 8", run.stderr)
                self.assertNotIn("Changed", run.stderr)
                self.assertEqual(self.metrics(name, "train")[:len(before)], before)
                # It keeps its random split, where a new run's is stratified.
                job = self.folder / f"{name}.conf"
                job.write_text(job.read_text().replace("hold_out:", "split: kRandom hold_out:"))
                self.succeed("train", job.name, "--steps", 16, "--workspace", f"{name}-new")
                self.assertLess(largest_difference(self.checkpoint(name),
                                                   self.checkpoint(f"{name}-new")), 1e-5)
                events = (self.folder / name / "tensorboard/train").iterdir()
                self.assertEqual(sum(file.read_bytes().count(b"learning_rate") for file in events),
                                 len(self.metrics(name, "train")))

    @unittest.skipUnless(os.environ.get("LIONET_LARGE_TESTS"), "it takes 20 GiB of memory")
    def test_a_parameter_of_over_2_gib_is_pushed_pulled_saved_and_loaded(self):
        self.job.write_text("""train_steps: 1 updater { type: kSGD learning_rate { type: kFixed } }
            neuralnet {
              layer { name: "data" type: kInput store_conf { path: "train-images"
                      label_path: "train-labels" shape: 64 batchsize: 1 std_value: 1000 } }
              layer { name: "wide" type: kInnerProduct innerproduct_conf { num_output: 8808038 }
                      param { init { type: kConstant value: 0.01 } } }
              layer { name: "loss" type: kSoftmaxLoss srclayers: ["wide", "data"] } }""")
        self.succeed("train", "job.conf", "--workspace", "run", "--servers", 1)
        saved = self.folder / "run/checkpoint/step1.safetensors"
        self.assertGreater(saved.stat().st_size, 2.1 * 2**30)
        self.succeed("train", "job.conf", "--workspace", "run", "--resume", "--steps", 2)
        self.succeed("train", "job.conf", "--workspace", "calm", "--steps", 2)
        self.assertEqual(*(digests(self.folder / name)[2] for name in ("run", "calm")))


if __name__ == "__main__":
    unittest.main()
