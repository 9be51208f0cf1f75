#!/usr/bin/env python3
"""Times a Fashion-MNIST example from its command to its exit, and tests it, under several seeds.

A run of two steps comes first and is not counted, so that the kernels and the files are cached.

    tool/bench/fashion_mnist.py fast.conf resnet.conf
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/fashion-mnist"
DEBIAN_FASHION = "/usr/share/datasets/fashion-mnist"


def train(args: argparse.Namespace, job: Path, *more: str) -> tuple[float, float]:
    """The test accuracy, and the seconds of the whole command."""
    with tempfile.TemporaryDirectory() as workspace:
        start = time.monotonic()
        run = subprocess.run([args.lionet, "train", job, "--device", args.device, "--precision",
                              args.precision, "--workspace", workspace, *more],
                             capture_output=True, text=True, check=False)
        seconds = time.monotonic() - start
    if run.returncode != 0:
        sys.exit(f"{job.name} failed:\n{run.stderr}")
    return json.loads(run.stdout.splitlines()[-1])["accuracy"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", help="files of examples/fashion-mnist")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--fashion", type=Path, default=DEBIAN_FASHION,
                        help="the folder of Fashion-MNIST (default: %(default)s)")
    parser.add_argument("--lionet", default="lionet", help="the program")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fashion").symlink_to(args.fashion.absolute())
        for name in args.jobs:
            job = Path(folder, Path(name).name)
            job.write_text((EXAMPLES / name).read_text().replace(DEBIAN_FASHION, "fashion"))
            train(args, job, "--steps", "2")
            runs = []
            for seed in range(args.seeds):
                runs.append(train(args, job, "--set", f"seed: {seed}"))
                print(f"{name:<14}seed {seed}{runs[-1][0]:>9.4f}{runs[-1][1]:>7.2f} s", flush=True)
            accuracy, seconds = map(statistics.mean, zip(*runs, strict=True))
            print(f"{name:<14}mean  {accuracy:>9.4f}{seconds:>7.2f} s", flush=True)


if __name__ == "__main__":
    main()
