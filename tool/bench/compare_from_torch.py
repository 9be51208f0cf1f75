#!/usr/bin/env python3
"""Times torchvision's ResNet-50 and ViT-B/16 through `Job.from_torch`, beside the same nets' jobs
in examples/benchmark.

The two take turns, and each figure is the median of its rounds. A ratio is the module's time over
the job's. It needs the `lionet` program and a Python with PyTorch, but not the package `lionet`.

    tool/bench/compare_from_torch.py
    tool/bench/compare_from_torch.py --device cuda --precision bf16 --batch 128
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from compare import ROOT, find_lionet
from torchvision import models

sys.path.insert(0, str(ROOT / "tool/python"))
from lionet_torch import JobFolder

MODULES = {"resnet50": models.resnet50, "vit": models.vit_b_16}
UPDATERS = {"resnet50": "updater { type: kSGD momentum: 0.9 weight_decay: 0.0005 }",
            "vit": "updater { type: kAdamW weight_decay: 0.01 }"}


def bench(job: Path, name: str, args: argparse.Namespace) -> dict[str, Any]:
    options = {"--device": args.device, "--precision": args.precision, "--batch": args.batch,
               "--threads": args.threads, "--seconds": args.seconds, "--set": UPDATERS[name]}
    words = [str(word) for pair in options.items() if pair[1] is not None for word in pair]
    run = subprocess.run([args.lionet, "bench", job, *words, *["--profile"] * args.profile],
                         text=True, capture_output=True, check=False)
    if run.returncode != 0:
        sys.exit(run.stderr)
    *profile, last = run.stdout.splitlines()
    if args.profile:
        print(job, *profile, sep="\n")
    result: dict[str, Any] = json.loads(last)
    return result


def compare(name: str, folder: Path, args: argparse.Namespace) -> None:
    if not (folder / "job.conf").exists():
        folder.mkdir(parents=True, exist_ok=True)
        JobFolder(MODULES[name](), torch.randn(2, 3, 224, 224), folder)
    jobs = [ROOT / f"examples/benchmark/{name}.conf", folder / "job.conf"]
    rounds = [[bench(job, name, args) for job in jobs] for _ in range(args.rounds)]
    written, exported = (statistics.median(each[side]["ms_per_step"] for each in rounds)
                         for side in range(2))
    memory = " and ".join(f"{side['peak_bytes'] / 2**20:.0f}" for side in rounds[0])
    if len({side["params"] for side in rounds[0]}) > 1:
        sys.exit(f"the two forms of {name} differ in their number of parameters")
    print(f"{name}: by hand {written:.2f} ms, from_torch {exported:.2f} ms, ratio "
          f"{exported / written:.3f}; {memory} MiB; {rounds[0][0]['device']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(MODULES)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=2, help="of each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="also print each kernel's time")
    parser.add_argument("--keep", type=Path, help="a folder for the exports, which are used again")
    parser.add_argument("--lionet", default=find_lionet())
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODULES):
        parser.error(f"there is no model {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models or MODULES:
            compare(name, Path(args.keep or scratch) / name, args)


if __name__ == "__main__":
    main()
