"""No process outlives its driver, and no death goes unreported."""

import os
import signal
import unittest

from harness import PATIENCE, JobTest, is_running

TOPOLOGY = ["--workers", 2, "--servers", 1]


class Processes(JobTest):
    def assert_all_gone(self, processes):
        self.wait_until(lambda: not any(is_running(entry["pid"]) for entry in processes), 5)

    def test_the_roles_are_real_processes(self):
        driver, processes = self.start_endless("run", *TOPOLOGY)
        self.assertEqual([(entry["role"], entry["rank"]) for entry in processes],
                         [("driver", 0), ("worker", 0), ("worker", 1), ("server", 0)])
        self.assertEqual(processes[0]["pid"], driver.pid)
        self.assertEqual(len({entry["pid"] for entry in processes if is_running(entry["pid"])}), 4)
        self.refuse(["train", "job.conf", "--workspace", "run", "--resume"], "run")

    def test_a_killed_driver_takes_its_processes_along(self):
        driver, processes = self.start_endless("run", *TOPOLOGY)
        driver.kill()
        self.assert_all_gone(processes)
        self.train("run", "--resume")

    def test_without_restarts_a_dead_process_ends_the_job_by_name(self):
        for victim, name in [(2, "worker 1"), (3, "server 0")]:
            driver, processes = self.start_endless(f"run{victim}", *TOPOLOGY, "--set",
                                                   "cluster { recovery { max_restarts: 0 } }")
            os.kill(processes[victim]["pid"], signal.SIGKILL)
            self.assertEqual(driver.wait(PATIENCE), 1)
            self.assertRegex(driver.stderr.read(), rf"lionet: {name} .* signal 9")
            self.assert_all_gone(processes)

    def test_a_signal_to_all_saves_a_state_that_resumes_exactly(self):
        shards = ["--set", "cluster { batch_shards: 2 }"]
        for number, options in [(signal.SIGINT, TOPOLOGY), (signal.SIGTERM, ["--workers", 2]),
                                (signal.SIGHUP, [])]:
            workspace = f"run{len(options)}"
            driver, processes = self.start_endless(workspace, *options, *shards)
            os.killpg(driver.pid, number)
            self.assertEqual(driver.wait(PATIENCE), 128 + number)
            self.assert_all_gone(processes)
            step = self.checkpoint_steps(workspace)[-1]
            steps = ["--steps", step + 3, *shards]
            self.assertEqual(self.train(workspace, "--resume", *steps),
                             self.train(f"{workspace}-calm", *steps))

    def test_under_nohup_a_hangup_changes_nothing(self):
        driver, _ = self.start_endless("run", *TOPOLOGY, "--set", "checkpoint_freq: 50",
                                       hangup=signal.SIG_IGN)
        os.killpg(driver.pid, signal.SIGHUP)
        later = max(self.checkpoint_steps("run"), default=0) + 150
        self.wait_until(lambda: driver.poll() is not None or later in self.checkpoint_steps("run"))
        self.assertIsNone(driver.poll())


if __name__ == "__main__":
    unittest.main()
