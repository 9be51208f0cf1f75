#!/usr/bin/env python3
"""Lionet against PyTorch on the benchmark models, both measured in one run on this machine.

Run it with a Python that has PyTorch. The two sides take turns, so that drift hits both alike,
and each figure is the median of its rounds. PyTorch's is that of its fastest mode and layout.
A ratio is PyTorch's time over Lionet's: above 1, Lionet is faster. The floor is the time of a
step's products, convolutions and attentions at the rate of PyTorch's large matrix product.
The start is the time from the command until the first step begins, and ends.

    tool/bench/compare.py
    tool/bench/compare.py --device cuda,opencl
    tool/bench/compare.py --device cuda --precision bf16 --modes compile resnet20 resnet50:64
    tool/bench/compare.py --device cuda --precision default --cold resnet50
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

try:
    import torch
except ImportError:
    sys.exit(f"{sys.executable} has no PyTorch; `pip install torch`, or use another Python")

import torch_peer
from peer_process import PROCESSES, Peer

ROOT = Path(__file__).resolve().parents[2]
SECOND_BIASES = {"char-gru": 3 * 512}  # PyTorch's GRU has two for each gate, and Lionet's has one.
UPDATER = """updater { type: kSGD momentum: 0.9 weight_decay: 0.0005
                       learning_rate { type: kFixed base_lr: 0.0001 } }"""


@dataclass
class Row:
    model: str
    batch: int
    lionet_ms: float
    peer_ms: float
    peer_setting: str
    device_name: str
    flops: int
    start_s: list[float]
    lionet_bytes: int
    peer_bytes: int

    @property
    def ratio(self) -> float:
        return self.peer_ms / self.lionet_ms


def export(model: str, folder: Path) -> None:
    """Writes the job of a peer's module, unless the folder has it."""
    sys.path.insert(0, str(ROOT / "tool/python"))
    from lionet_torch import JobFolder

    if not (folder / "job.conf").exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.set_num_threads(1)  # Several run at once, beside the peers' compilers.
        build, shape, *_ = torch_peer.MODELS[model]
        JobFolder(build(), torch.randn(2, *shape), folder)


def bench_lionet(model: str, device: str, batch: int, args: argparse.Namespace) -> dict[str, Any]:
    imported = model in torch_peer.IMPORTED
    job = args.keep / model / "job.conf" if imported else args.jobs / f"{model}.conf"
    command = [args.lionet, "bench", str(job), "--device", device, "--batch", str(batch),
               "--threads", str(args.threads), "--seconds", str(args.seconds),
               *(["--precision", args.precision] if args.precision != "default" else []),
               *(["--set", UPDATER] if imported else [])]
    with tempfile.TemporaryDirectory() as empty:
        caches = {"XDG_CACHE_HOME": empty, "CUDA_CACHE_PATH": empty} if args.cold else {}
        run = subprocess.run(command, capture_output=True, text=True, check=False,
                             env=os.environ | caches)
    if run.returncode != 0:
        sys.exit(f"lionet bench {job} --device {device} failed:\n{run.stderr}")
    result: dict[str, Any] = json.loads(run.stdout.splitlines()[-1])
    expected = torch_peer.parameter_count(model) - SECOND_BIASES.get(model, 0)
    if result["params"] != expected:
        sys.exit(f"{job} has {result['params']} parameters and PyTorch's {model} has {expected}")
    return result


def peer_settings(precision: str, args: argparse.Namespace) -> argparse.Namespace:
    card = next((device for device in args.device if device.startswith("cuda:")), "cuda:0")
    return argparse.Namespace(device=args.peer_device, card=card, precision=precision,
                              modes=args.modes, threads=args.threads, seconds=args.seconds)


def product_rate(args: argparse.Namespace) -> float:
    """Operations a second."""
    size = 8192 if args.peer_device == "cuda" else 2048
    dtype = torch_peer.NARROW_TYPES.get(args.precision, torch.float32)
    a, b, y = torch.randn(3, size, size, dtype=dtype, device=args.peer_device)

    def multiply() -> None:
        torch.mm(a, b, out=y)

    return 2 * size**3 / torch_peer.seconds_per_step(multiply, peer_settings(args.precision, args))


def loading_seconds(args: argparse.Namespace) -> float:
    """What passes before `lionet bench` can start its own clock."""
    start = time.perf_counter()
    subprocess.run([args.lionet, "--version"], capture_output=True, check=True)
    return time.perf_counter() - start


def compare(model: str, batch: int, peers: list[Peer], args: argparse.Namespace) -> dict[str, Row]:
    """A row for each device, all against one measurement of PyTorch."""
    peer_ms = defaultdict(list)
    results = defaultdict(list)
    for _ in range(args.rounds):
        for peer in peers:
            for setting, milliseconds in peer.milliseconds().items():
                peer_ms[setting].append(milliseconds)
        for device in args.device:
            results[device].append(bench_lionet(model, device, batch, args))

    loading = loading_seconds(args)
    best_ms, best = min((statistics.median(times), setting) for setting, times in peer_ms.items())
    return {
        device: Row(model, batch, statistics.median(run["ms_per_step"] for run in runs), best_ms,
                    best, runs[0]["device"], runs[0]["flops_per_step"],
                    [runs[-1][until] + loading for until in ("ready_s", "startup_s")],
                    runs[0]["peak_bytes"], peers[0].eager_bytes())
        for device, runs in results.items()
    }


def print_table(rows: list[Row], rate: float, args: argparse.Namespace) -> None:
    on_gpu = args.peer_device == "cuda"
    peer_name = torch.cuda.get_device_name() if on_gpu else f"{args.threads} CPU threads"
    print(f"\nLionet on {rows[0].device_name}")
    print(f"PyTorch {torch.__version__} on {peer_name}; {args.precision}, ms a step")
    print(f"The floor is at {rate / 1e9:,.0f} GFLOP/s")
    print(f"{'model':<14}{'batch':>6}{'Lionet':>10}{'PyTorch':>10}{'ratio':>8}{'of floor':>10}"
          f"{'start, s':>12}{'MB':>8}{'eager MB':>10}  PyTorch's fastest")
    for row in rows:
        peer_memory = f"{row.peer_bytes / 1e6:.0f}" if on_gpu else ""
        print(f"{row.model:<14}{row.batch:>6}{row.lionet_ms:>10.3f}{row.peer_ms:>10.3f}"
              f"{row.ratio:>8.2f}{1e3 * row.flops / rate / row.lionet_ms:>10.0%}"
              f"{row.start_s[0]:>7.2f}{row.start_s[1]:>5.2f}"
              f"{row.lionet_bytes / 1e6:>8.0f}{peer_memory:>10}"
              f"  {row.peer_setting}")
    print(f"{'geometric mean':<40}{statistics.geometric_mean(row.ratio for row in rows):>8.2f}")
    if on_gpu and peer_name not in rows[0].device_name:
        print("These are different devices, so the ratios do not compare the two programs.")


def find_lionet() -> str | None:
    built = (ROOT / folder / "lionet" for folder in ("build/test", "build/demo", "."))
    return next((str(path) for path in built if path.is_file()), shutil.which("lionet"))


def words(text: str) -> list[str]:
    return text.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL[:BATCH]",
                        help="by default all, except gpt2 on the CPU")
    parser.add_argument("--device", default=["cpu"], type=words,
                        help="cpu, or a list of cuda[:N] and opencl[:N], which are all held "
                             "against PyTorch on CUDA")
    parser.add_argument("--precision", default="fp32", choices=torch_peer.PRECISIONS,
                        help="under `default`, neither side is given any option")
    parser.add_argument("--peer-precisions", type=words,
                        help="those that PyTorch tries; by default Lionet's")
    parser.add_argument("--modes", type=words,
                        help="PyTorch's: any of eager, graph (a CUDA graph) and compile (also a "
                             "CUDA graph on a GPU); by default graph, or eager on the CPU")
    parser.add_argument("--cold", action="store_true", help="start Lionet from empty caches")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, help="by default 3 on the CPU and 2 on a GPU")
    parser.add_argument("--seconds", type=float, help="of each timing")
    parser.add_argument("--lionet", default=find_lionet(),
                        help="the program (default: %(default)s)")
    parser.add_argument("--jobs", type=Path, default=ROOT / "examples/benchmark",
                        help="the folder of the job files")
    parser.add_argument("--keep", type=Path, help="a folder for the exports, which are used again")
    args = parser.parse_args()

    on_cpu = "cpu" in args.device
    args.models = args.models or [name for name in torch_peer.MODELS
                                  if name != "gpt2" or not on_cpu]
    args.peer_device = "cpu" if on_cpu else "cuda"
    args.peer_precisions = args.peer_precisions or [args.precision]
    args.modes = args.modes or ["eager" if on_cpu or args.precision == "default" else "graph"]
    args.rounds = max(1, args.rounds or (3 if on_cpu else 2))
    args.seconds = args.seconds or (1.5 if on_cpu else 0.25)
    args.models = [model.partition(":")[::2] for model in args.models]
    for model, batch in args.models:
        if model not in torch_peer.MODELS:
            parser.error(f"there is no model {model}; there are {', '.join(torch_peer.MODELS)}")
        if batch and not batch.isdecimal():
            parser.error(f"the batch of {model} must be a whole number, not {batch}")
    if args.lionet is None or shutil.which(args.lionet) is None:
        parser.error("lionet was not found; build it, or give its path with --lionet")
    if on_cpu and len(args.device) > 1:
        parser.error("compare the CPU in a run of its own")
    if not on_cpu and not torch.cuda.is_available():
        parser.error("a GPU is held against PyTorch on CUDA, and this PyTorch finds no such device")
    return args


def measure(args: argparse.Namespace) -> list[dict[str, Row]]:
    def start_peers(model: str, batch: int) -> list[Peer]:
        return [Peer(model, batch, peer_settings(one, args)) for one in args.peer_precisions]

    runs = [(model, int(batch or torch_peer.usual_batch(model, args.peer_device)))
            for model, batch in args.models]
    # A CPU's memory may not hold all the peers at once.
    started = [start_peers(*run) if args.peer_device == "cuda" else [] for run in runs]
    imported = sorted({model for model, _ in runs} & torch_peer.IMPORTED.keys())
    with ProcessPoolExecutor(args.threads, PROCESSES) as pool:
        list(pool.map(export, imported, [args.keep / model for model in imported]))
    for peer in itertools.chain(*started):
        peer.eager_bytes()

    measured = []
    for run, early in zip(runs, started, strict=True):
        peers = early or start_peers(*run)
        measured.append(compare(*run, peers, args))
        for peer in peers:
            peer.close()
        for device, row in measured[-1].items():
            print(f"{row.model} on {device}: {row.lionet_ms:.3f} ms against {row.peer_ms:.3f}, "
                  f"{row.peer_setting}", file=sys.stderr)
    return measured


def main() -> None:
    args = parse_arguments()
    torch_peer.tune(args.threads, args.precision)
    if args.peer_device == "cuda":
        torch.cuda.set_device(peer_settings(args.precision, args).card)
    with tempfile.TemporaryDirectory() as scratch:
        args.keep = args.keep or Path(scratch)
        measured = measure(args)
    rate = product_rate(args)
    for device in args.device:
        print_table([rows[device] for rows in measured], rate, args)


if __name__ == "__main__":
    main()
