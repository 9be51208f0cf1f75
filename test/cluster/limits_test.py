"""A worker's threads follow the affinity and OMP_NUM_THREADS of its host."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import LIONET, PATIENCE, JobTest


def omp(value):
    return {"OMP_NUM_THREADS": value}


class Threads(JobTest):
    def setUp(self):
        super().setUp()
        (self.folder / "lionet.conf").write_text('network_interface: "lo"\n')
        self.enterContext(mock.patch.dict(os.environ, LIONET_CONF=str(self.folder / "lionet.conf")))
        os.environ.pop("OMP_NUM_THREADS", None)

    def recorded_threads(self):
        step = self.checkpoint_steps("run")[-1]
        data = (self.folder / f"run/checkpoint/step{step}.safetensors").read_bytes()
        header = json.loads(data[8:8 + int.from_bytes(data[:8], "little")])
        return int(header["__metadata__"]["threads"])

    def threads(self, *options, env=None):
        self.run_as_given("train", "job.conf", "--workspace", "run", "--device", "cpu", *options,
                          env=env)
        return self.recorded_threads()

    def test_omp_num_threads_is_the_default_of_each_worker(self):
        self.assertEqual(self.threads("--workers", 2, env=omp("3,2")), 3)
        self.assertEqual(self.threads("--overwrite", "--threads", 2, env=omp("1")), 2)

    def test_a_resume_keeps_its_threads_as_far_as_omp_num_threads_allows(self):
        self.assertEqual(self.threads("--steps", 1, env=omp("3")), 3)
        self.assertEqual(self.threads("--steps", 2, "--resume", env=omp("4")), 3)
        self.assertEqual(self.threads("--steps", 3, "--resume", env=omp("1")), 1)

    def test_affinity(self):
        cores = os.sched_getaffinity(0)
        self.addCleanup(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, [min(cores)])
        self.assertEqual(self.threads(), 1)

    def test_openmps_binding_leaves_the_workers_every_core(self):
        os.environ.update(OMP_PROC_BIND="true", OMP_PLACES="cores")
        _, processes = self.start_endless("run", "--workers", 2, "--threads", 2)
        for worker in processes[1:]:
            for thread in os.listdir(f"/proc/{worker['pid']}/task"):
                self.assertEqual(os.sched_getaffinity(int(thread)), os.sched_getaffinity(0))

    def test_unlike_hosts_take_the_fewest(self):
        def start(*words, env=None):
            process = self.enterContext(subprocess.Popen(
                [LIONET, *words], cwd=self.folder, env=os.environ | (env or {}), text=True,
                stdout=subprocess.DEVNULL, stderr=subprocess.PIPE))
            self.addCleanup(process.kill)
            return process

        driver = start("train", "job.conf", "--workspace", "run", "--device", "cpu", "--join", "3")
        join = driver.stderr.readline().partition("run: lionet ")[2].split()
        start(*join, env=omp("5")).stderr.readline()
        self.assertIn("has joined", driver.stderr.readline())
        start(*join, "--slots", "2", env=omp("3"))
        self.assertEqual(driver.wait(PATIENCE), 0)
        self.assertEqual(self.recorded_threads(), 3)


if __name__ == "__main__":
    unittest.main()
