#!/usr/bin/env python3
"""Trains the Fashion-MNIST LeNet in every topology, over three namespace hosts (see hosts.py).

It needs root, and fails unless each run reaches a test accuracy of 0.88.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "check"))
from hosts import Hosts

ROOT = Path(__file__).resolve().parents[2]
TARGET = 0.88


def schedule(steps: int, batch: int, momentum: float, rates: dict[int, float]) -> list[object]:
    fixed = f"fixedstep_conf {{ step: {list(rates)} step_lr: {list(rates.values())} }}"
    return ["--steps", steps, "--batch", batch,
            "--set", f"updater {{ momentum: {momentum} learning_rate {{ {fixed} }} }}"]


SYNCHRONOUS = schedule(700, 144, 0.9, {0: 0.04, 550: 0.005})
ASYNCHRONOUS: list[object] = []  # As the job is written.
LOCAL = schedule(800, 64, 0.9, {0: 0.03, 650: 0.003})
SERVERS = "nservers_per_group: 2 server_worker_separate: true"
RUNS = [
    *(("AllReduce", way, "nworkers_per_group: 3", SYNCHRONOUS) for way in ("ssh", "slurm", "mpi")),
    ("Sandblaster", "ssh", f"nworkers_per_group: 3 {SERVERS}", SYNCHRONOUS),
    ("Downpour", "ssh", f"nworker_groups: 3 {SERVERS}", ASYNCHRONOUS),
    ("Downpour, bounded", "ssh", f"nworker_groups: 3 {SERVERS} max_staleness: 2", ASYNCHRONOUS),
    ("Hogwild, shared", "ssh", "nworker_groups: 3", ASYNCHRONOUS),
    ("Hogwild", "ssh", "nworker_groups: 3 nserver_groups: 3 sync_freq: 2", ASYNCHRONOUS),
    ("Local SGD", "ssh", "nworker_groups: 3 local_sgd {}", LOCAL),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lionet", default=ROOT / "build/test/lionet", type=os.path.abspath,
                        help="the program (default: %(default)s)")
    args = parser.parse_args()
    lowest = 1.0
    with Hosts(3) as hosts:
        for name, launcher, cluster, options in RUNS:
            with tempfile.TemporaryDirectory() as folder:
                run = hosts.run_job(launcher, [
                    args.lionet, "train", ROOT / "examples/fashion-mnist/lenet.conf", *options,
                    "--device", "cpu", "--threads", 1, "--workspace", folder,
                    "--set", f"cluster {{ {cluster} }}"])
            if run.returncode != 0:
                sys.exit(f"{name} over {launcher} failed:\n{run.stderr}")
            accuracy = json.loads(run.stdout.splitlines()[-1])["accuracy"]
            print(f"{name:<20}{launcher:<8}{accuracy:.4f}", flush=True)
            lowest = min(lowest, accuracy)
    if lowest < TARGET:
        sys.exit(f"not every run reached {TARGET}")


if __name__ == "__main__":
    main()
