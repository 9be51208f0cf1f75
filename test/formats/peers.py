"""What the tests against other tools share. With LIONET_FULL_SIZE=1 they run the large nets too."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

import harness
from harness import JobTest, lionet, skip_script

FULL_SIZE = bool(os.environ.get("LIONET_FULL_SIZE"))
if FULL_SIZE:
    harness.PATIENCE *= 10  # PoCL compiles a large net's kernels for minutes.


def need(modules, variable, advice, default=None):
    """Goes on under the Python that `variable` names if this one lacks a module, or else skips."""
    if all(map(importlib.util.find_spec, modules)):
        return
    python = os.environ.get(variable, default)
    if python and not os.environ.get("LIONET_PEER_TRIED") and Path(python).exists():
        os.environ["LIONET_PEER_TRIED"] = "1"
        os.execv(python, [python, "-B", *sys.argv])
    skip_script(f"it needs {' and '.join(modules)}: {advice}, or name a Python that has them as "
                f"{variable}")


class PeerTest(JobTest):
    @staticmethod
    def with_defaults(arguments: Sequence[object]) -> list[str]:
        """The peers compute in float32, and an imported job asks for its device's fastest."""
        words = JobTest.with_defaults(arguments)
        return words if "--precision" in words else [*words, "--precision", "fp32"]

    def run_without_device(self, *arguments, status=0, texts=()):
        """For the commands that compute nothing."""
        run = lionet(*arguments, cwd=self.folder)
        self.assertEqual(run.returncode, status, run.stderr)
        for text in texts:
            self.assertIn(text, run.stderr)
        return run

    def predict(self, job, records, *options):
        import numpy as np

        np.save(self.folder / "records.npy", records)
        self.succeed("predict", job, "--input", "records.npy", "--output", "answer.npy", *options)
        return np.load(self.folder / "answer.npy")

    def assert_agree(self, ours, theirs):
        """Within 1e-4, and closer where all values are small, as among many classes."""
        self.assertEqual(ours.shape, theirs.shape)
        gap = abs(ours - theirs).max()
        if FULL_SIZE:
            print(f"{self._subtest or self}: {gap:.1e}")
        self.assertLessEqual(gap, min(1e-4, 1e-3 * abs(theirs).max()))
