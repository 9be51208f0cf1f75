"""Memory and logs stay bounded, and a net that is too large is refused before it is allocated."""

import os
import resource
import subprocess
import unittest
from pathlib import Path

from harness import LIONET, JobTest, has_sanitizers


def resident_kib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0])


class Resources(JobTest):
    def test_a_net_past_the_limit_on_addresses_is_refused_by_name(self):
        if has_sanitizers():
            self.skipTest("AddressSanitizer cannot start under such a limit")
        self.edit_job("num_filters: 5", "num_filters: 4000000")
        run = subprocess.run(
            [LIONET, *self.with_defaults(["train", "job.conf"])], cwd=self.folder, text=True,
            capture_output=True, timeout=60, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30)))
        self.assertEqual(run.returncode, 2, run.stderr)
        self.assertRegex(run.stderr, r"does not fit.* 3\.0 GiB")

    def test_logs_rotate_and_overwriting_removes_the_old_ones(self):
        self.train("run", "--steps", 2)
        logs = self.folder / "run/log"
        for log in list(logs.iterdir()):
            os.truncate(log, 9 << 20)
        self.train("run", "--resume")
        self.assertEqual({log.name: log.stat().st_size > 8 << 20 for log in logs.iterdir()},
                         {"driver.log": False, "driver.log.1": True,
                          "worker0.log": False, "worker0.log.1": True})
        self.train("run", "--overwrite")
        self.assertEqual(len(list(logs.iterdir())), 2)

    @unittest.skipUnless(os.environ.get("LIONET_LARGE_TESTS"), "it takes a minute or two")
    def test_memory_is_flat_over_100000_steps(self):
        busy = ("checkpoint_freq: 10000 checkpoint_seconds: 1 disp_freq: 500 test_freq: 1000 "
                "updater { clip_norm: 1 }")
        _, processes = self.start_endless("run", "--workers", 2, "--servers", 1, "--set", busy)
        sizes = []
        for step in (10000, 110000):
            self.wait_until(lambda step=step: step in self.checkpoint_steps("run"))
            sizes.append([resident_kib(entry["pid"]) for entry in processes])
        print("resident KiB, 100,000 steps apart:", *sizes)
        for before, after in zip(*sizes, strict=True):
            self.assertLess(after - before, 1024)  # 10 bytes a step.


if __name__ == "__main__":
    unittest.main()
