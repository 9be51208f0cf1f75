#!/usr/bin/env python3
"""Memory that workers share within a host, and `shard_parameters`."""

import re
import unittest
from pathlib import Path

from disturbed import DisturbedTest, kill, once
from harness import DEVICE, SOURCE_DIR, has_device, lionet
from memory_settings_test import TRANSFORMER

SHARDED = ["--set", "cluster { shard_parameters: true }"]
FIVE = ["--set", "cluster { batch_shards: 5 }"]
LORA = ["--set", 'neuralnet { lora { layer: "*up" layer: "*q" rank: 2 } }']
GIB = {"MiB": 2**-10, "GiB": 1}


class SharedMemory(DisturbedTest):
    @unittest.skipUnless(DEVICE == "cpu", "it looks at the host's memory")
    def test_peers_can_only_read_it_and_it_has_no_name(self):
        seen = []

        def look(process):
            maps = Path(f"/proc/{process.pid}/maps").read_text()
            seen.extend(line.split()[1] for line in maps.splitlines()
                        if "/memfd:lionet (deleted)" in line)
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                if "memfd:lionet" in str(link.readlink()):
                    self.assertEqual(link.stat().st_mode & 0o777, 0)

        self.disturb("run", ["--workers", 2], once("step", 2, look))
        # Each process has its gradients and its server's buckets.
        self.assertEqual(sorted(seen), ["r--s", "r--s", "rw-s", "rw-s"])


class Sharding(DisturbedTest):
    def use_transformer(self):
        self.job.write_text(TRANSFORMER + "test_freq: 3")
        (self.folder / "text").write_text("abcabdeefgafbg" * 60)

    def test_the_bits_are_the_unsharded_jobs(self):
        alone = self.train("alone", *FIVE)
        for number, options in enumerate([["--workers", 2], ["--workers", 5], ["--workers", 7],
                                          ["--workers", 2, "--servers", 3]]):
            with self.subTest(options):
                self.assertEqual(self.train(f"run{number}", *FIVE, *SHARDED, *options), alone)
                self.assertAlmostEqual(self.metrics(f"run{number}", "test")[0]["loss"],
                                       self.metrics("alone", "test")[0]["loss"], delta=1e-6)

    def test_so_they_are_with_frozen_weights_recomputing_clipping_and_probes(self):
        self.use_transformer()
        settings = ["updater { clip_norm: 0.1 } debug: true", "recompute: true",
                    "updater { type: kMuon moving_average { decay: 0.5 } }"]
        jobs = [["--set", text] for text in settings]
        jobs += [[*LORA, "--set", f"frozen_format: kFrozen{form}"]
                 for form in ("Float32", "Bfloat16", "FourBit")]
        for number, options in enumerate(jobs):
            with self.subTest(options):
                alone = self.train(f"alone{number}", *FIVE, *options)
                self.assertEqual(
                    self.train(f"run{number}", *FIVE, *options, *SHARDED, "--workers", 3), alone)
                for ours, theirs in zip(self.metrics(f"run{number}", "test"),
                                        self.metrics(f"alone{number}", "test"), strict=True):
                    self.assertAlmostEqual(ours["loss"], theirs["loss"], delta=1e-6)

    def test_a_worker_is_replaced_and_the_checkpoint_resumes_on_fewer(self):
        options = [*FIVE, *SHARDED, "--set", "checkpoint_freq: 4"]
        self.disturb("run", [*options, "--workers", 4, "--steps", 8], once("push", 6, kill))
        self.assertIn("going on from step 4\n", self.said)
        self.assertEqual(self.train("run", *options, "--workers", 2, "--resume"),
                         self.train("alone", *FIVE))

    def test_a_divergence_keeps_the_last_good_step_and_names_its_layer(self):
        options = [*FIVE, "--set", "updater { type: kSGD learning_rate { base_lr: 1e12 } }"]
        said = [self.refuse(["train", "job.conf", "--workspace", name, *options, *more],
                            "diverged", "layer", status=1)
                for name, more in [("plain", ["--workers", 3]),
                                   ("run", ["--workers", 3, *SHARDED])]]
        self.assertEqual(said[0], said[1])
        self.assertEqual(self.checkpoint("run"), self.checkpoint("plain"))

    def test_what_it_cannot_go_with_is_refused(self):
        for text in ["cluster { nworker_groups: 2 }", "neuralnet { partition_dim: 1 }"]:
            self.refuse(["train", "job.conf", *SHARDED, "--set", text, "--set",
                         "cluster { nworkers_per_group: 2 }"],
                        "`shard_parameters` is for one group")

    @unittest.skipUnless(has_device("opencl"), "no OpenCL device")
    def test_a_job_that_does_not_fit_is_told_of_it(self):
        self.use_transformer()
        self.refuse(["train", "job.conf", "--device", "opencl", "--workers", 4, "--batch", 4,
                     "--set", "let depth: 40 recompute: true"], "does not fit",
                    "`shard_parameters: true`", env={"LIONET_OPENCL_LIMITS": "memory=20MiB"})

    def test_check_fits_large_models_on_eight_cards_of_80_gb(self):
        for model, weights in [("llama-8b", 8.03e9), ("llama-70b-lora", 70.7e9)]:
            job = SOURCE_DIR / f"examples/benchmark/{model}.conf"
            table = lionet("check", job, "--precision", "bf16", cwd=self.folder).stdout
            self.assertAlmostEqual(int(re.search(r"\nparameters +(\d+)", table)[1]) / weights, 1, 2)
            size, unit = re.search(r"at most ([\d.]+) (\w+) on a GPU", table).groups()
            self.assertLess(float(size) * GIB[unit] * 2**30, 0.9 * 80e9)


if __name__ == "__main__":
    unittest.main()
