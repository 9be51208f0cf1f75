"""Hosts join and leave a running job, here over loopback, and each sample is seen once an epoch."""

import os
import re
import shutil
import signal
import subprocess
import time
import unittest
from collections import Counter
from unittest import mock

from disturbed import FIVE_SHARDS, DisturbedTest, kill, once
from harness import DEVICE, LIONET, PATIENCE, has_device, write_stripes


class Elastic(DisturbedTest):
    def setUp(self):
        super().setUp()
        site = self.folder / "lionet.conf"
        site.write_text('network_interface: "lo"\n')
        self.enterContext(mock.patch.dict(os.environ, LIONET_CONF=str(site)))
        self.keep_a_ledger()
        self.agents = []

    def join(self, *options, env=None):
        address = (self.folder / "run/join.address").read_text().strip()
        agent = subprocess.Popen([LIONET, "join", address, "--key-file", "run/join.key", *options],
                                 cwd=self.folder, text=True, stderr=subprocess.PIPE,
                                 env={**os.environ, **self.points.env, **(env or {})})
        self.addCleanup(agent.communicate)
        self.addCleanup(agent.kill)
        self.agents.append(agent)

    def play(self, options, script, *callbacks, device=DEVICE):
        """`script` yields each condition that it waits for. Training goes slowly meanwhile."""
        self.step = 0
        waiting = [next(script)]

        def pace(point):
            if point.place == "step":
                self.step = point.step
                time.sleep(0.02)

        def advance():
            while waiting and waiting[0]():
                waiting[:] = [condition for condition in [next(script, None)] if condition]
                if not waiting:
                    self.driver.send_signal(signal.SIGTERM)

        self.disturb("run", ["--steps", 10**6, *FIVE_SHARDS, "--device", device, *options], pace,
                     *callbacks, idle=advance, status=128 + signal.SIGTERM)
        steps = self.checkpoint_steps("run")[-1]
        state, seen = self.checkpoint("run"), self.ledger()
        calm = self.train("calm", "--steps", steps, *FIVE_SHARDS, "--device", device)
        self.assertEqual(state, calm)
        self.assertEqual(seen, self.ledger())
        return seen

    def steps_pass(self, count=4):
        goal = self.step + count
        return lambda: self.step >= goal

    def hears(self, text, times=1):
        return lambda: self.said.count(text) >= times

    def pids(self):
        return [entry["pid"] for entry in self.processes("run")[1:]]

    def test_survivors_live_on_under_new_numbers(self):
        # With so few ports, a process listens where another did before the change.
        (self.folder / "lionet.conf").write_text(
            'network_interface: "lo" ports { first: 23410 last: 23429 }')

        def script():
            yield self.steps_pass()
            own, server = self.pids()
            self.join()
            yield self.hears("Going on with 2 workers")
            yield self.steps_pass()
            second = self.pids()[1]
            self.join("--slots", "2")
            yield self.hears("Going on with 4 workers")
            yield self.steps_pass()
            third, fourth = self.pids()[2:4]
            self.assertEqual(self.pids(), [own, second, third, fourth, server])
            self.agents[0].terminate()
            yield self.hears("Going on with 3 workers")
            yield self.steps_pass()
            self.assertEqual(self.pids(), [own, third, fourth, server])
            self.assertNotIn("Recovering", self.said)
            self.agents[1].kill()
            yield self.hears("Recovered")
            yield self.steps_pass()
            self.assertEqual(self.pids(), [own, server])

        self.play(["--servers", 1, "--join", 0], script())

    def test_a_survivor_that_dies_in_the_change_is_replaced(self):
        own = []

        def kill_it_as_it_starts_again(point):
            if point.place == "start" and point.process.pid in own:
                kill(point.process)

        def script():
            yield self.steps_pass()
            own.extend(self.pids())
            self.join()
            yield self.hears("Recovered")
            yield self.steps_pass()
            self.assertEqual(len(set(self.pids() + own)), 3)

        self.play(["--join", 0], script(), kill_it_as_it_starts_again)

    def test_a_survivor_compiles_no_kernel_twice(self):
        device = "opencl" if DEVICE == "cpu" else DEVICE
        if not has_device(device):
            self.skipTest("no OpenCL device")
        lines = self.job.read_text().splitlines(keepends=True)
        self.job.write_text("".join(line for line in lines if not re.search(
            r'name: "(conv|relu|norm|pool|drop)"', line)).replace('"drop"', '"data"'))
        (self.folder / "lionet.conf").write_text('network_interface: "lo" cache_dir: "cache"')
        (self.folder / "other.conf").write_text('cache_dir: "other-cache"')

        def kernels():
            return {path.name for path in (self.folder / "cache").rglob("*") if path.is_file()}

        def script():
            yield self.steps_pass()
            compiled = kernels()
            self.assertGreater(len(compiled), 3)
            shutil.rmtree(self.folder / "cache")  # What is compiled from now on is stored again.
            self.join(env={"LIONET_CONF": str(self.folder / "other.conf")})
            yield self.hears("Going on with 2 workers")
            yield self.steps_pass()
            self.agents[0].terminate()
            yield self.hears("Going on with 1 worker")
            yield self.steps_pass()
            self.assertEqual(kernels() & compiled, set())

        self.play(["--join", 0], script(), device=device)

    def test_two_workers_then_one_then_none_then_two(self):
        def script():
            yield self.hears("Waiting for 2 slots")
            self.join()
            self.join()
            yield self.steps_pass()
            self.agents[0].terminate()
            yield self.hears("Going on with 1 worker")
            yield self.steps_pass()
            self.assertEqual(self.agents[0].wait(PATIENCE), 0)
            self.agents[1].kill()
            yield self.hears("No host is left")
            self.join("--slots", "2")
            yield self.hears("Going on with 2 workers")
            yield self.steps_pass(12)

        seen = self.play(["--workers", 2, "--join", 2], script())
        for epoch in range(len(seen) // 101):
            self.assertEqual(set(Counter(seen[epoch * 101:][:101]).values()), {1})
        self.assertGreater(len(seen), 101)

    def test_a_job_grows_to_its_pieces_and_keeps_its_servers_state(self):
        def script():
            yield self.steps_pass()
            self.join("--slots", "7")
            yield self.hears("Going on with 5 workers and 1 server")
            yield self.steps_pass()
            self.join()
            yield self.hears("`batch_shards` gives no micro-batch")
            reached = self.step
            self.agents[0].kill()
            yield self.hears("Recovered")
            self.assertIn("Going on with 2 workers and 1 server", self.said)
            resumed = int(self.said.split("going on from step ")[1].split()[0])
            self.assertGreaterEqual(resumed, reached - 1)  # The ledger may lack that step's rows.
            yield self.steps_pass()

        self.play(["--servers", 1, "--join", 0], script())

    def test_an_evicted_worker_that_wakes_is_not_heard(self):
        def script():
            yield self.hears("Waiting for 1 slot")
            self.join()
            yield self.steps_pass()
            pids = [self.agents[0].pid, self.processes("run")[1]["pid"]]
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            yield self.hears("Recovered")
            os.kill(pids[1], signal.SIGCONT)
            yield self.steps_pass(10)
            os.kill(pids[0], signal.SIGCONT)
            yield lambda: self.agents[0].poll() is not None
            self.assertIn("dropped this host", self.agents[0].stderr.read())

        self.play(["--workers", 2, "--servers", 1, "--join", 1], script())

    def test_a_host_without_its_device_is_sent_away(self):
        def script():
            yield self.steps_pass()
            self.join("--device", "cuda:99")
            yield self.hears("that host is sent away")
            yield self.hears("Recovered")
            self.assertEqual(self.agents[0].wait(PATIENCE), 1)

        self.play(["--join", 0], script())

    def test_a_suspended_driver_is_not_taken_for_dead(self):
        (self.folder / "lionet.conf").write_text('network_interface: "lo" host_timeout_seconds: 2')

        def script():
            yield self.hears("Waiting for 1 slot")
            self.join()
            yield self.steps_pass()
            self.driver.send_signal(signal.SIGSTOP)
            time.sleep(3)
            self.assertIsNone(self.agents[0].poll())
            self.driver.send_signal(signal.SIGCONT)
            yield self.steps_pass()

        self.play(["--workers", 2, "--join", 1], script())

    def test_data_that_has_changed_under_a_replacement_is_named(self):
        def change_and_kill(process):
            write_stripes(self.folder, "other", 101)
            (self.folder / "other-labels").replace(self.folder / "train-labels")
            process.send(signal.SIGKILL)

        said = self.disturb("run", ["--workers", 2], once("step", 3, change_and_kill), status=2)
        self.assertIn("kTrain data differs", said)

    def test_uneven_and_tiny_data_sets_do_not_hang(self):
        write_stripes(self.folder, "train", 2)
        write_stripes(self.folder, "test", 1)
        self.train("run", "--workers", 3)
        self.assertEqual(self.metrics("run", "test")[0]["samples"], 1)
        write_stripes(self.folder, "train", 0)
        self.refuse(["train", "job.conf", "--workers", 3], "train-")


if __name__ == "__main__":
    unittest.main()
