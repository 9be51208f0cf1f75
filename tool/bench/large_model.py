#!/usr/bin/env python3
"""Measures what a large model costs besides its steps: the start, the driver and a checkpoint.

    tool/bench/large_model.py [OPTION...]     # by default: --device cuda --precision bf16 --batch 4

It trains GPT-2 of 1.56 billion weights under AdamW on random tokens, once to fill the kernel cache
and once to measure. The temporary folder needs room for a checkpoint of 19 GB.
"""

import array
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOB = Path(__file__).resolve().parents[2] / "examples/benchmark/gpt2.conf"
CHECKPOINT_STEP = 30
SETTINGS = f"""let width: 1600 let heads: 25 let depth: 48
    disp_freq: 1 checkpoint_seconds: 0 checkpoint_freq: 1000000 checkpoint_after: {CHECKPOINT_STEP}
    neuralnet {{ layer {{ name: "text"
                        char_rnn_conf {{ path: "tokens.bin" tokens: kUint16 }} }} }}"""


def train(folder: str, options: list[str], until: str) -> tuple[list[float], int]:
    """Kills the job at a line that starts with `until`. Returns the seconds from the command to
    each step's report, and the driver's peak of resident bytes."""
    command = [os.environ.get("LIONET", "lionet"), "train", str(JOB), "--overwrite",
               "--steps", "100000", "--set", SETTINGS, *options]
    start, reports = time.monotonic(), []
    with subprocess.Popen(command, cwd=folder, text=True, stderr=subprocess.PIPE) as driver:
        for line in driver.stderr or ():
            if line.startswith("train "):
                reports.append(time.monotonic() - start)
            else:
                print(f"{time.monotonic() - start:6.1f} s  {line}", end="", file=sys.stderr)
            if line.startswith(until):
                status = Path(f"/proc/{driver.pid}/status").read_text()
                driver.kill()
                return reports, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) << 10
    sys.exit(f"the job ended with status {driver.returncode}")


def main() -> None:
    options = sys.argv[1:] or ["--device", "cuda", "--precision", "bf16", "--batch", "4"]
    with tempfile.TemporaryDirectory() as folder:
        tokens = array.array("H", random.Random(0).choices(range(50257), k=1 << 20))
        Path(folder, "tokens.bin").write_bytes(tokens)
        train(folder, options, "train ")
        time.sleep(5)  # The killed worker gives its memory back.
        reports, driver_bytes = train(folder, options, "Saved ")
    steps = [after - before for before, after in itertools.pairwise(reports)]
    usual = statistics.median(steps[:CHECKPOINT_STEP - 2])
    # From just before the snapshot until the file is on disk.
    lost = sum(seconds - usual for seconds in steps[CHECKPOINT_STEP - 2:])
    print(json.dumps({"start_s": round(reports[0], 1), "driver_mb": round(driver_bytes / 1e6),
                      "lost_s": round(lost, 1), "step_s": round(usual, 3)}, separators=(",", ":")))


if __name__ == "__main__":
    main()
