"""What the tests of recovery share: running a job while a callback meets its fault points."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tool/check"))

from fault_points import FaultPoints
from harness import LIONET, PATIENCE, JobTest

FIVE_SHARDS = ["--set", "cluster { batch_shards: 5 }"]
SEPARATE = ["--workers", 3, "--servers", 2, *FIVE_SHARDS]


def recovery(settings):
    return ["--set", f"cluster {{ recovery {{ {settings} }} }}"]


def once(place, step, action):
    """A callback that acts on the first process to come to that place, at that step or later."""
    def meet(point):
        if point.place == place and point.step >= step and not meet.struck:
            meet.struck.append(point.process.pid)
            action(point.process)
    meet.struck = []
    return meet


def kill(process):
    process.send(signal.SIGKILL)


class DisturbedTest(JobTest):
    def disturb(self, workspace, options, *callbacks, status=0, idle=lambda: None, **popen):
        """Trains job.conf, and returns what it printed. A callback that returns "hold" keeps its
        process waiting. `self.driver` is the running command, and `self.said` its lines so far."""
        arguments = self.with_defaults(["train", "job.conf", "--workspace", workspace, *options])
        self.said = ""
        with FaultPoints() as self.points, subprocess.Popen(
                [LIONET, *arguments], cwd=self.folder, env={**os.environ, **self.points.env},
                stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **popen) as self.driver:
            os.set_blocking(self.driver.stderr.fileno(), False)
            deadline = time.monotonic() + PATIENCE
            try:
                while True:
                    ended = self.driver.poll() is not None
                    self.said += (self.driver.stderr.read() or b"").decode()
                    if ended:
                        break
                    self.assertLess(time.monotonic(), deadline, self.said)
                    for point in self.points.arrivals(0.01):
                        if "hold" not in [callback(point) for callback in callbacks]:
                            point.process.release()
                    idle()
            finally:
                self.driver.kill()
            self.assertEqual(self.points.orphans(5), [])
        self.assertEqual(self.driver.returncode, status, self.said)
        for callback in callbacks:
            self.assertNotEqual(getattr(callback, "struck", None), [], self.said)
        return self.said

    def processes(self, workspace):
        return json.loads((self.folder / workspace / "processes.json").read_text())

    def keep_a_ledger(self):
        """Has the job write each training sample that it sees into seen.csv."""
        self.edit_job('  layer { name: "loss"',
                      '  layer { name: "seen" type: kCSVOutput srclayers: "data" include: kTrain '
                      'store_conf { path: "seen.csv" } }\n  layer { name: "loss"')

    def ledger(self):
        return (self.folder / "seen.csv").read_text().splitlines()
