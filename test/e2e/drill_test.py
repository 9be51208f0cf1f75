"""The short form of the fault drill. Links are cut only under tool/test.sh --cluster."""

import json
import os
import subprocess
import sys
import unittest

from harness import DEVICE, SOURCE_DIR


class Drill(unittest.TestCase):
    def drill(self, *options):
        cuts = [] if os.environ.get("LIONET_CLUSTER_TESTS") else ["--no-cuts"]
        precision = ["--precision", "bf16"] * (DEVICE == "cuda" and "--servers" in options)
        run = subprocess.run([sys.executable, "-B", SOURCE_DIR / "tool/check/drill.py", "--faults",
                              "10", *cuts, "--", "--device", DEVICE, *precision, *options],
                             text=True, capture_output=True)
        self.assertEqual(run.returncode, 0, run.stderr)
        summary = json.loads(run.stdout.splitlines()[-1])
        self.assertGreaterEqual(summary["faults"], 10)
        self.assertLess(summary["last_step"], 1000)  # It has stopped early.

    def test_faults_change_no_bit(self):
        self.drill()

    def test_nor_do_they_under_sharded_parameters(self):
        self.drill("--servers", "0", "--set", "cluster { shard_parameters: true }")

    @unittest.skipUnless(DEVICE == "cuda", "only on CUDA does the drill run in bf16")
    def test_nor_where_workers_hold_bfloat16(self):
        self.drill("--servers", "0", "--workers", "4", "--set", "cluster { batch_shards: 4 }")


if __name__ == "__main__":
    unittest.main()
