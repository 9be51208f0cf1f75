#!/usr/bin/env python3
"""Checks several workers on this host's NVIDIA GPUs: their speed, their bits and sharded weights.

    tool/check/multi_gpu.py --workers 2,8            # all three parts
    tool/check/multi_gpu.py --workers 4 speed bits

Workers take the GPUs in turn, and share them if there are too few. Each part prints lines of JSON.
`sharded` trains llama-1b, and needs 30 GB in the temporary folder.
"""

import argparse
import array
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from drill import digests

JOBS = Path(__file__).resolve().parents[2] / "examples/benchmark"
SHARDED = ["--set", "cluster { shard_parameters: true }"]
DETERMINISTIC = ["--set", "deterministic: true"]


def command(verb: str, model: str, *options: object) -> list[str]:
    return [os.environ.get("LIONET", "lionet"), verb, str(JOBS / f"{model}.conf"), "--device",
            "cuda", "--precision", "bf16", *map(str, options)]


def run(words: list[str], folder: Path, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(words, cwd=folder, env=os.environ | (env or {}), text=True,
                            capture_output=True)
    if result.returncode != 0 or "Recovering" in result.stderr:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr}")
    sys.stderr.writelines(re.findall(r".*Warning.*\n", result.stderr))
    return result.stdout


def show(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


def bench(folder: Path, model: str, *options: object) -> dict[str, Any]:
    figures: dict[str, Any] = json.loads(run(command("bench", model, "--seconds", 1, *options),
                                             folder))
    return figures


def write_tokens(folder: Path, settings: str) -> list[str]:
    """Returns the options that have a job train on them."""
    tokens = array.array("H", random.Random(0).choices(range(50257), k=1 << 20))
    (folder / "tokens.bin").write_bytes(tokens)
    return ["--set", f"""checkpoint_seconds: 0 disp_freq: 1 neuralnet {{
        layer {{ name: "text" {settings} {{ path: "tokens.bin" tokens: kUint16 }} }} }}"""]


def speed(folder: Path, counts: list[int]) -> None:
    """gpt2's step at batch 16, over one worker's."""
    alone = bench(folder, "gpt2", "--batch", 16)
    show(workers=1, ms=alone["ms_per_step"], device=alone["device"])
    for workers in counts:
        for way, options in [("replicated", []), ("sharded", SHARDED)]:
            line = bench(folder, "gpt2", "--batch", 16, "--workers", workers, *options)
            show(workers=workers, weights=way, ms=line["ms_per_step"],
                 ratio=round(line["ms_per_step"] / alone["ms_per_step"], 2), device=line["device"])


def bits(folder: Path, counts: list[int]) -> None:
    """Every way of training gpt2 must end with one worker's checkpoint."""
    most = max(counts)
    common = [*write_tokens(folder, "char_rnn_conf"), *DETERMINISTIC, "--steps", 5, "--batch", 16,
              "--set", f"updater {{ clip_norm: 1 }} cluster {{ batch_shards: {most} }}"]
    ways = {f"{workers} workers": ["--workers", str(workers)] for workers in [1, *counts]}
    ways["sharded"] = ["--workers", str(min(counts)), *SHARDED]
    if re.search(r"NCCL:? +(yes|\d)", run([command("", "")[0], "--version"], folder)):
        ways["NCCL"] = ["--workers", "2", "--set", "cluster { exchange: kNccl }"]

    def train(name: str) -> str:
        run(command("train", "gpt2", *common, "--workspace", name, *ways[name]), folder,
            {"LIONET_NCCL_SHARE_GPU": "1"})
        return digests(folder / name)[5]

    with ThreadPoolExecutor() as pool:
        found = dict(zip(ways, pool.map(train, ways), strict=True))
    show(**{name: digest[:12] for name, digest in found.items()})
    if len(set(found.values())) > 1:
        sys.exit("the bits differ")


def sharded(folder: Path, counts: list[int]) -> None:
    """llama-1b in full: a worker is killed just after a checkpoint, which then resumes on two."""
    workers = max(counts)
    options = [*write_tokens(folder, "store_conf"), *SHARDED, "--batch", workers, "--workspace",
               "llama", "--set", "checkpoint_freq: 1000000 checkpoint_after: 3"]
    line = bench(folder, "llama-1b", *SHARDED, "--batch", workers, "--workers", workers)
    # Of so short a sequence, the activations are next to nothing.
    held = bench(folder, "llama-1b", *SHARDED, "--batch", workers, "--workers", workers,
                 "--set", "let context: 64")
    show(workers=workers, ms=line["ms_per_step"], peak_gb=round(line["peak_bytes"] / 1e9, 2),
         bytes_a_weight_at_64_tokens=round(held["peak_bytes"] / held["params"], 2))

    def follow(count: int, *more: str) -> "subprocess.Popen[str]":
        words = command("train", "llama-1b", *options, "--steps", 100000, "--workers", count, *more)
        return subprocess.Popen(words, cwd=folder, text=True, stderr=subprocess.PIPE)

    def until(driver: "subprocess.Popen[str]", start: str) -> str:
        said = []
        for text in driver.stderr or ():
            said.append(text)
            if text.startswith(start):
                return text.strip()
        sys.exit(f"the job ended before a line of '{start}':\n{''.join(said)}")

    with follow(workers) as driver:
        until(driver, "Saved ")
        processes = json.loads((folder / "llama/processes.json").read_text())
        os.kill(processes[-1]["pid"], signal.SIGKILL)
        killed = time.monotonic()
        recovered = until(driver, "Recovered ")
        again = until(driver, "train ")
        show(seconds_to_the_next_step=round(time.monotonic() - killed, 1), said=[recovered, again])
        driver.kill()
    with follow(2, "--resume") as driver:
        show(resumed_on_two=until(driver, "train "))
        driver.kill()


def main() -> None:
    parts = {"speed": speed, "bits": bits, "sharded": sharded}
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--workers", default="2,4",
                        type=lambda text: list(map(int, text.split(","))))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), arguments.workers)


if __name__ == "__main__":
    main()
