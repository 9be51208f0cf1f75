"""Training, testing and resuming, as a user runs them."""

import json
import os
import pty
import subprocess
import unittest

from harness import LIONET, JobTest, largest_difference

FIVE_SHARDS = ["--set", "cluster { batch_shards: 5 }"]


class SameBits(JobTest):
    def test_any_workers_and_servers_give_the_same_bits(self):
        alone = self.train("alone", *FIVE_SHARDS)
        for workers, servers in [(1, 1), (2, 0), (3, 2), (4, 0), (5, 3), (7, 0)]:
            with self.subTest(workers=workers, servers=servers):
                name = f"w{workers}s{servers}"
                state = self.train(name, "--workers", workers, "--servers", servers, *FIVE_SHARDS)
                self.assertEqual(state, alone)

    def test_a_net_of_many_buckets_gives_the_same_bits(self):
        self.edit_job('layer { name: "scores" type: kInnerProduct srclayers: "drop"',
                      'layer { name: "wide" type: kInnerProduct srclayers: "drop" '
                      "innerproduct_conf { num_output: 30000 } param { lr_scale: 0.1 } }\n"
                      'layer { name: "scores" type: kInnerProduct srclayers: "wide"')
        options = ["--steps", 3, *FIVE_SHARDS]
        self.assertEqual(self.train("many", "--workers", 3, *options), self.train("one", *options))

    def test_the_seed_decides_the_result(self):
        self.assertEqual(self.train("first"), self.train("again"))
        self.assertNotEqual(self.checkpoint("first"), self.train("other", "--set", "seed: 1"))

    def test_spare_workers_are_reported(self):
        run = self.succeed("train", "job.conf", "--workers", 3, "--set",
                           "cluster { batch_shards: 2 }")
        self.assertIn("1 spare worker without work, as `batch_shards`", run.stderr)

    def test_resuming_on_another_topology_gives_the_same_bits(self):
        whole = self.train("whole", "--steps", 20, "--workers", 2)
        self.train("parts", "--steps", 9, "--workers", 2, "--servers", 2)
        self.assertEqual(self.train("parts", "--steps", 20, "--resume"), whole)
        steps = [line["step"] for line in self.metrics("parts", "train")]
        self.assertEqual(steps, [0, 4, 8, 12, 16, 19])


class Bf16OnTheCpu(JobTest):
    def test_it_learns_what_float32_does_with_the_same_bits_on_any_workers(self):
        options = ["--device", "cpu", "--steps", 60, "--set", "cluster { batch_shards: 2 }"]
        exact = self.train("exact", *options)
        narrow = self.train("narrow", *options, "--precision", "bf16")
        self.assertNotEqual(narrow, exact)
        ours, theirs = self.metrics("narrow", "test")[-1], self.metrics("exact", "test")[-1]
        self.assertEqual(ours["accuracy"], theirs["accuracy"])
        self.assertAlmostEqual(ours["loss"] / theirs["loss"], 1, delta=0.05)
        self.assertEqual(self.train("two", *options, "--precision", "bf16", "--workers", 2), narrow)


class ModelParallel(JobTest):
    def test_a_split_by_feature_gives_one_workers_result(self):
        # Not Adam, which would blow up the rounding in gradients that are near 0.
        options = ["--set", "updater { type: kSGD momentum: 0.9 } cluster { batch_shards: 3 }"]
        alone = self.train("alone", *options)
        splits = {
            "all": "partition_dim: 1",
            "front": " ".join(f'layer {{ name: "{name}" partition_dim: 1 }}'
                              for name in ["conv", "relu", "norm"]),
            "back": " ".join(f'layer {{ name: "{name}" partition_dim: 1 }}'
                             for name in ["drop", "scores"]),
        }
        for name, workers, servers in [("all", 2, 0), ("all", 4, 0), ("front", 3, 0),
                                       ("back", 2, 1)]:
            with self.subTest(split=name, workers=workers):
                workspace = f"{name}{workers}"
                state = self.train(workspace, "--workers", workers, "--servers", servers, *options,
                                   "--set", f"neuralnet {{ {splits[name]} }}")
                self.assertLess(largest_difference(state, alone), 1e-5)
                ours, theirs = self.metrics(workspace, "test")[0], self.metrics("alone", "test")[0]
                self.assertEqual(ours["samples"], 37)
                self.assertAlmostEqual(ours["loss"], theirs["loss"], delta=1e-5)

    def test_a_checkpoint_loads_under_any_partition(self):
        split = ["--set", "neuralnet { partition_dim: 1 }"]
        saved = self.train("run", "--workers", 3, *split)
        for options in [[], ["--workers", 2, *split]]:
            self.assertEqual(self.train("run", "--resume", *options), saved)

    def test_split_weights_exist_only_on_their_owners(self):
        self.edit_job("num_filters: 5", "num_filters: 3000")
        self.edit_job("num_output: 3", "num_output: 300")
        options = ["--batch", 4, "--seconds", 0, "--set", "neuralnet { partition_dim: 1 }"]
        one, four = (json.loads(self.succeed("bench", "job.conf", "--workers", workers, *options)
                                .stdout)["peak_bytes"] for workers in (1, 4))
        self.assertLess(four, 0.35 * one)


class Reports(JobTest):
    def test_it_learns_and_reports(self):
        run = self.succeed("train", "job.conf", "--steps", 60, "--workers", 2)
        result = json.loads(run.stdout)
        self.assertEqual((result["phase"], result["step"], result["samples"]), ("test", 60, 37))
        self.assertEqual(result["accuracy"], 1)
        lines = self.metrics("stripes", "train")
        self.assertEqual(sum(line["samples"] for line in lines), 60 * 13)
        self.assertLess(lines[-1]["loss"], lines[0]["loss"] / 4)
        self.assertGreater(lines[-1]["samples_per_s"], 0)
        self.assertNotIn("\r", run.stderr)
        logs = {log.name for log in (self.folder / "stripes/log").iterdir()}
        self.assertEqual(logs, {"driver.log", "worker0.log", "worker1.log"})

    def test_each_test_sample_counts_once_on_any_number_of_workers(self):
        self.train("run", "--steps", 3)
        (expected,) = self.metrics("run", "test")
        for workers in (1, 2, 3, 7):
            run = self.succeed("test", "job.conf", "--workspace", "run", "--workers", workers)
            line = json.loads(run.stdout.splitlines()[-1])
            self.assertEqual((line["step"], line["samples"]), (3, 37))
            self.assertEqual(line["accuracy"], expected["accuracy"])
            self.assertAlmostEqual(line["loss"], expected["loss"], delta=1e-6)

    def test_events_follow_their_schedules(self):
        schedules = ("test_freq: 5 test_after: 2 test_steps: 2 checkpoint_freq: 4 "
                     "checkpoint_after: 4 disp_freq: 10 disp_after: 1")
        for name, workers in [("alone", 1), ("pair", 2)]:
            self.train(name, "--set", schedules, "--workers", workers, *FIVE_SHARDS)
            tests = [(line["step"], line["samples"]) for line in self.metrics(name, "test")]
            self.assertEqual(tests, [(2, 16), (7, 16), (12, 16)])
            self.assertEqual([line["step"] for line in self.metrics(name, "train")], [1, 11])
            self.assertEqual(self.checkpoint_steps(name), [4, 8, 12])
            self.assertEqual(self.checkpoint(name, 8),
                             self.train(f"{name}8", "--steps", 8, *FIVE_SHARDS))

    def test_a_terminal_gets_a_progress_bar(self):
        screen, terminal = pty.openpty()
        with subprocess.Popen([LIONET, "train", "job.conf", "--device", "cpu", "--steps",
                               "1000000000", "--set", "disp_freq: 0"],
                              cwd=self.folder, stderr=terminal) as driver:
            os.close(terminal)
            shown = b""
            try:
                while b" left" not in shown:
                    shown += os.read(screen, 4096)
            finally:
                driver.kill()
        os.close(screen)
        self.assertRegex(shown.decode(), r"\[>? *\] \d+/1000000000  loss \d\.\d+  \d+ samples/s")

    def test_check_and_bench_describe_the_job(self):
        table = self.succeed("check", "job.conf", "--workers", 2).stdout
        self.assertRegex(table, r"conv +kConvolution +5x6x6 +50 ")
        self.assertRegex(table, r"parameters +198\n")
        self.assertIn("101 records", table)
        self.assertFalse((self.folder / "stripes").exists())
        (self.folder / "train-images").unlink()
        lines = self.succeed("bench", "job.conf", "--seconds", 0, "--profile").stdout.splitlines()
        self.assertTrue(any(line.split()[:2] == ["conv", "ConvGradWeight"] for line in lines))
        result = json.loads(lines[-1])
        self.assertEqual((result["batch"], result["params"], result["workers"]), (13, 198, 1))
        self.assertLessEqual({"ms_per_step", "samples_per_s", "device", "precision", "peak_bytes",
                              "startup_s"}, set(result))


class Workspace(JobTest):
    def test_a_checkpoint_is_not_overwritten_unasked(self):
        first = self.train("run")
        self.refuse(["train", "job.conf", "--workspace", "run"], "--resume", "--overwrite")
        self.assertEqual(self.train("run", "--resume"), first)
        (self.folder / "run/notes.txt").write_text("mine")
        self.train("run", "--overwrite", "--steps", 2)
        self.assertEqual(self.checkpoint_steps("run"), [2])
        self.assertEqual((self.folder / "run/notes.txt").read_text(), "mine")

    def test_overwriting_with_bad_data_loses_nothing(self):
        first = self.train("run")
        (self.folder / "test-labels").unlink()
        self.refuse(["train", "job.conf", "--workspace", "run", "--overwrite"], "test-labels")
        self.assertEqual(self.checkpoint("run"), first)

    def test_resume_starts_afresh_and_goes_back(self):
        whole = self.train("run", "--resume", "--set", "checkpoint_freq: 5")
        again = self.train("run", "--resume", "--checkpoint", "run/checkpoint/step5.safetensors")
        self.assertEqual(again, whole)

    def test_resume_passes_over_a_damaged_checkpoint(self):
        whole = self.train("run", "--set", "checkpoint_freq: 5")
        newest = self.folder / "run/checkpoint/step12.safetensors"
        newest.write_bytes(newest.read_bytes()[:-1])
        run = self.succeed("train", "job.conf", "--workspace", "run", "--resume")
        self.assertIn("Resuming at step 10", run.stderr)
        self.assertEqual(self.checkpoint("run"), whole)

    def test_resume_prints_small_changes_and_refuses_large_ones(self):
        self.train("run")
        resume = ["train", "job.conf", "--workspace", "run", "--resume"]
        run = self.succeed(*resume, "--steps", 14, "--set",
                           "updater { learning_rate { base_lr: 0.5 } }")
        self.assertRegex(run.stderr, r"base_lr: 0.003 -> 0.5")
        self.refuse([*resume, "--set", 'neuralnet { layer { name: "conv" '
                     "convolution_conf { num_filters: 6 } } }"], "another net", "conv.weight")
        self.refuse([*resume, *FIVE_SHARDS], "batch_shards")
        self.edit_job('"train-images" label_path: "train-labels"',
                      '"test-images" label_path: "test-labels"')
        self.refuse(resume, "101 samples", "37")

    def test_singas_spelling_and_checkpoint_names(self):
        self.succeed("-conf", "job.conf")
        self.succeed("-resume", "-conf", "job.conf", "--steps", 14)
        run = self.succeed("-conf", "job.conf", "-test", "--set",
                           'checkpoint_path: "stripes/checkpoint/step12-worker0"')
        self.assertEqual(json.loads(run.stdout), self.metrics("stripes", "test")[0])


if __name__ == "__main__":
    unittest.main()
