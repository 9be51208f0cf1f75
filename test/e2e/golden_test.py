#!/usr/bin/env python3
"""Each golden case must end within 2e-5 of the parameters that another program reached.

For the cases in golden/ that is PyTorch in float64 (tool/check/golden.py). For those in the shared
folder, if it is there, it is SINGA 0.3 itself.

Arguments are options for `lionet train`. Without any, it tries each topology on the CPU, and on a
CUDA device if there is one.
"""

import json
import sys
import tempfile

from harness import SHARED_DIR, SOURCE_DIR, has_device, largest_difference, lionet, read_checkpoint

TOLERANCE = 2e-5
BY_FEATURE = ["--set", "neuralnet { partition_dim: 1 }"]
TOPOLOGIES = [
    [],
    ["--workers", "2"],
    ["--workers", "3", "--servers", "2"],
    ["--workers", "2", *BY_FEATURE],
    ["--workers", "3", *BY_FEATURE],
]


def passes(case, options):
    with tempfile.TemporaryDirectory() as workspace:
        run = lionet("train", "job.conf", "--workspace", workspace, "--set", 'precision: "fp32"',
                     *options, cwd=case)
        if run.returncode != 0:
            print(f"FAIL {case.name} {' '.join(options)}\n{run.stderr}")
            return False
        difference = largest_difference(
            read_checkpoint(f"{workspace}/checkpoint/step10.safetensors"),
            json.loads((case / "expected.json").read_text()))
    verdict = "ok" if difference <= TOLERANCE else "FAIL"
    print(f"{verdict:4} {case.name:20} {difference:.1e}  {' '.join(options)}", flush=True)
    return difference <= TOLERANCE


def main():
    cases = sorted((SOURCE_DIR / "test/e2e/golden").iterdir())
    singas = sorted(job.parent for job in SHARED_DIR.glob("singa/golden/*/job.conf"))
    if not singas:
        print(f"SINGA's cases are left out, as there are none under {SHARED_DIR}")
    devices = ["cpu", "cuda"] if len(sys.argv) == 1 and has_device("cuda") else ["cpu"]
    runs = [sys.argv[1:]] if sys.argv[1:] else [
        ["--device", device, *topology] for device in devices for topology in TOPOLOGIES]
    results = [passes(case, options) for options in runs for case in cases + singas]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
