#!/usr/bin/env python3
"""How long training stands still after a kill, in Lionet and under `torchrun --max-restarts`.

    tool/bench/compare_recovery.py --lionet build/demo/lionet --python /path/to/python-with-torch

Both train LeNet at a batch of 64 on two one-thread workers of this host; Lionet has a server too.
A figure is the median time from a SIGKILL to the end of the first step after the recovery. Lionet's
new worker reads Fashion-MNIST again, while PyTorch's batch is random.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "check"))
from fault_points import FaultPoints

JOB = Path(__file__).resolve().parents[2] / "examples/fashion-mnist/lenet.conf"
KILLS = 5
STEPS_BETWEEN = 30


def lionet_seconds(program: str, folder: str, place: str) -> float:
    """It strikes whoever is at `place`: a worker at "step", the server at "update"."""
    command = [program, "train", str(JOB), "--workspace", f"{folder}/{place}", "--device", "cpu",
               "--workers", "2", "--servers", "1", "--threads", "1", "--steps", "1000000"]
    times: list[float] = []
    steps, struck, begun = 0, 0.0, False
    with FaultPoints() as points, subprocess.Popen(command, env={**os.environ, **points.env},
                                                   stderr=subprocess.DEVNULL) as driver:
        while len(times) < KILLS and driver.poll() is None:
            for point in points.arrivals(1):
                begun = begun or point.place == "begin"
                steps += point.place == "step" and begun
                if struck and steps == 2:  # One from each worker.
                    times.append(time.monotonic() - struck)
                    struck = 0
                if point.place == place and steps >= 2 * STEPS_BETWEEN:
                    steps, struck, begun = 0, time.monotonic(), False
                    point.process.send(signal.SIGKILL)
                point.process.release()
        driver.kill()
    return statistics.median(times)


def torch_seconds(python: str, folder: str) -> float:
    command = [python, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2",
               "--max-restarts", "1", __file__, "--as-torch-worker"]
    times = []
    for _ in range(KILLS):
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True,
                              stderr=subprocess.DEVNULL) as launcher:
            assert launcher.stdout is not None
            pids = (int(line) for line in launcher.stdout if line.strip().isdigit())  # Gloo chats.
            victim = [next(pids) for _ in range(STEPS_BETWEEN)][-1]
            struck = time.monotonic()
            os.kill(victim, signal.SIGKILL)
            next(pid for pid in pids if pid != victim)
            times.append(time.monotonic() - struck)
            launcher.terminate()
    return statistics.median(times)


def torch_worker() -> None:
    """Rank 1 prints its pid after each step."""
    import torch
    import torch.distributed as dist
    from torch_peer import lenet

    torch.set_num_threads(1)
    # The launcher's store outlives a restart, with the dead workers' addresses in it.
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    dist.init_process_group("gloo", rank=int(os.environ["RANK"]), world_size=2,
                            store=dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store))
    model = torch.nn.parallel.DistributedDataParallel(lenet())
    updater = torch.optim.SGD(model.parameters(), 1e-4, 0.9)
    saved = Path(f"rank{dist.get_rank()}.pt")
    if saved.exists():
        model.load_state_dict(torch.load(saved))
    else:
        torch.save(model.state_dict(), saved)
    images, labels = torch.randn(32, 1, 28, 28), torch.randint(10, (32,))
    while True:
        updater.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        updater.step()
        if dist.get_rank() == 1:
            print(os.getpid(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lionet", default="lionet")
    parser.add_argument("--python", default=sys.executable, help="one that has PyTorch")
    parser.add_argument("--as-torch-worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_torch_worker:
        torch_worker()
    with tempfile.TemporaryDirectory() as folder:
        seconds = {"lionet_worker": lionet_seconds(arguments.lionet, folder, "step"),
                   "lionet_server": lionet_seconds(arguments.lionet, folder, "update"),
                   "torchrun_worker": torch_seconds(arguments.python, folder)}
    print(json.dumps({name: round(value, 2) for name, value in seconds.items()}))


if __name__ == "__main__":
    main()
