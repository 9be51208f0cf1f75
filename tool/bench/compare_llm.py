#!/usr/bin/env python3
"""Lionet against PyTorch on the language models, both measured in one run on this machine.

Run it with a Python that has PyTorch and transformers. The peers are those of llm_peer.py:
transformers' own model, run eagerly, and on a GPU also the same net compiled, as one CUDA graph.
A ratio is Lionet's tokens a second over the faster peer's, or its memory over transformers'.

    tool/bench/compare_llm.py --device cuda --precision bf16
    tool/bench/compare_llm.py --length 512 smol-135m-lora:1
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MODELS = ["smol-135m", "qwen-0.5b", "llama-1b", "llama-1b-lora", "llama-8b-lora"]


def results(*command: object) -> list[dict[str, Any]]:
    words = [str(word) for word in command]
    run = subprocess.run(words, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{run.stderr}")
    return [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]


def compare(model: str, batch: str, args: argparse.Namespace) -> float:
    """Prints the model's row, and returns its ratio of speeds."""
    common = ["--precision", args.precision, "--threads", args.threads, "--seconds", args.seconds,
              *(["--batch", batch] if batch else [])]
    settings = f"let context: {args.length}"
    if args.precision != "bf16":
        settings += " frozen_format: kFrozenFloat32"  # As the peer holds its base.
    (ours,) = results(args.lionet, "bench", HERE.parents[1] / f"examples/benchmark/{model}.conf",
                      "--device", args.device, "--set", settings, *common)
    on_gpu = args.device != "cpu"
    peers = results(sys.executable, HERE / "llm_peer.py", model.removesuffix("-lora"),
                    "--lora", 16 if model.endswith("-lora") else 0, "--length", args.length,
                    "--device", "cuda" if on_gpu else "cpu",
                    "--modes", args.modes or ("eager,compile" if on_gpu else "eager"), *common)
    ratio: float = ours["tokens_per_s"] / max(peer["tokens_per_s"] for peer in peers)
    speeds = "".join(f", {peer['mode']} {peer['tokens_per_s']:,}" for peer in peers)
    row = f"{model} x{ours['batch']}: {ours['tokens_per_s']:,.0f} tokens/s{speeds}: {ratio:.2f}"
    row += f"; {ours['peak_bytes'] / 1e9:.1f} GB"
    if peak := peers[0].get("peak_bytes"):
        row += f", eager {peak / 1e9:.1f}: {ours['peak_bytes'] / peak:.2f}"
    print(f"{row}; on {ours['device']}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL[:BATCH]", default=MODELS)
    parser.add_argument("--device", default="cpu", help="PyTorch takes CUDA beside any GPU")
    parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16"])
    parser.add_argument("--modes", help="the peers: any of eager, compile")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=2, help="of each timing")
    parser.add_argument("--lionet", default=os.environ.get("LIONET", "lionet"), help="the program")
    args = parser.parse_args()
    ratios = []
    for word in args.models:
        model, _, batch = word.partition(":")
        ratios.append(compare(model, batch, args))
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
