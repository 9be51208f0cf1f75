#!/usr/bin/env python3
"""How long training stands still when a worker joins, and when it leaves.

    tool/bench/change_of_workers.py [--lionet PROGRAM] [--job JOB] [-- OPTIONS OF lionet train]

The job, by default LeNet, starts on one worker. `lionet join` adds a second over loopback, which
then leaves again. A figure is the median time from the last step before a change to the first step
after it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "check"))
from fault_points import FaultPoints

JOB = Path(__file__).resolve().parents[2] / "examples/fashion-mnist/lenet.conf"
ROUNDS = 3
STEPS_BETWEEN = 10


def next_pause(points: FaultPoints, driver: subprocess.Popen[bytes]) -> float:
    """Lets the job run until it has begun anew and taken some steps."""
    last_step, pause, steps, begun = time.monotonic(), 0.0, 0, False
    while steps < STEPS_BETWEEN:
        if driver.poll() is not None:
            sys.exit("the job has ended")
        for point in points.arrivals(1):
            begun = begun or point.place == "begin"
            if point.place == "step":
                steps += begun
                if steps == 1:
                    pause = time.monotonic() - last_step
                last_step = time.monotonic()
            point.process.release()
    return pause


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lionet", default="lionet")
    parser.add_argument("--job", default=JOB)
    parser.add_argument("options", nargs="*")
    given = parser.parse_args()
    seconds: dict[str, list[float]] = {"join": [], "leave": []}
    with tempfile.TemporaryDirectory() as folder, FaultPoints() as points:
        env = {**os.environ, **points.env}
        train = [given.lionet, "train", given.job, "--workspace", folder, "--join", "0", "--steps",
                 "1000000", "--set", "cluster { batch_shards: 2 }", *given.options]
        with subprocess.Popen(train, env=env) as driver:
            try:
                next_pause(points, driver)
                join = [given.lionet, "join", Path(folder, "join.address").read_text().strip(),
                        "--key-file", f"{folder}/join.key"]
                for _ in range(ROUNDS):
                    with subprocess.Popen(join, env=env) as agent:
                        seconds["join"].append(next_pause(points, driver))
                        agent.terminate()
                        seconds["leave"].append(next_pause(points, driver))
            finally:
                driver.kill()
    print(json.dumps({name: round(statistics.median(times), 2) for name, times in seconds.items()}))


if __name__ == "__main__":
    main()
