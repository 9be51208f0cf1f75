"""The short form of the fault drill. Links are cut only under tool/test.sh --cluster."""

import json
import os
import subprocess
import sys
import unittest

from harness import DEVICE, SOURCE_DIR


class Drill(unittest.TestCase):
    def test_faults_change_no_bit(self):
        cuts = [] if os.environ.get("LIONET_CLUSTER_TESTS") else ["--no-cuts"]
        run = subprocess.run([sys.executable, "-B", SOURCE_DIR / "tool/check/drill.py",
                              "--faults", "10", *cuts, "--", "--device", DEVICE],
                             text=True, capture_output=True)
        self.assertEqual(run.returncode, 0, run.stderr)
        self.assertGreaterEqual(json.loads(run.stdout.splitlines()[-1])["faults"], 10)


if __name__ == "__main__":
    unittest.main()
