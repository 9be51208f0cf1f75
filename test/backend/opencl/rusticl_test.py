"""Every op, and a small net, on Mesa's Rusticl. Its llvmpipe driver needs no GPU."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "e2e"))

from harness import LIONET, JobTest, largest_difference, skip_script

ICD = Path("/etc/OpenCL/vendors/rusticl.icd")


class Rusticl(JobTest):
    def test_selftest_passes(self):
        # It has a time limit for each case. With empty caches, llvmpipe compiles for minutes.
        run = subprocess.run([LIONET, "selftest", "--device", "opencl"], text=True,
                             capture_output=True, check=False)
        self.assertEqual(run.returncode, 0, run.stdout + run.stderr)
        self.assertIn("llvmpipe", run.stdout)

    def test_a_net_trains_as_on_the_cpu(self):
        self.edit_job("kAdam", "kSGD")  # Adam would magnify the rounding of a gradient of zero.
        self.edit_job("base_lr: 0.003", "base_lr: 0.05")
        expected = self.train("cpu", "--device", "cpu")
        found = self.train("mesa", "--device", "opencl")
        self.assertLess(largest_difference(found, expected), 1e-5)


if __name__ == "__main__":
    if not ICD.exists():
        skip_script("needs Mesa's Rusticl")
    os.environ.update(OCL_ICD_VENDORS=str(ICD), RUSTICL_ENABLE="llvmpipe", LP_CL="1")
    unittest.main()
