#!/usr/bin/env python3
"""Several Lionet workers against PyTorch's DistributedDataParallel over gloo, one thread each.

Run it with a Python that has PyTorch. The links are between network namespaces (see hosts.py), so
those two comparisons need root.

    tool/bench/compare_cluster.py host --workers 1,2,4,8  a step, on this host's cores
    tool/bench/compare_cluster.py link       an mlp step between two hosts, at 1 Gbit/s
    tool/bench/compare_cluster.py slow-link  the time to an accuracy of 0.88, at 100 Mbit/s
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "check"))
from hosts import Hosts

TOOL = Path(__file__).resolve().parent
EXAMPLES = TOOL.parents[1] / "examples"
TARGET_ACCURACY = 0.88

Line = dict[str, Any]


def json_lines(text: str) -> list[Line]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def last_line(run: "subprocess.CompletedProcess[str]") -> Line:
    if run.returncode != 0:
        sys.exit(f"{' '.join(map(str, run.args))} failed:\n{run.stderr}")
    return json_lines(run.stdout)[-1]


def run_ranks(script: list[str], ranks: int, hosts: Hosts | None = None) -> list[Line]:
    """Runs a Python script once for each rank, here or a rank a host. Returns what they print."""
    processes = []
    for rank in range(ranks):
        command = [sys.executable, *script]
        env = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1",
               "MASTER_PORT": "29517", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        if hosts:
            host = hosts.names[rank]
            env |= {"MASTER_ADDR": hosts.address("host0"), "GLOO_SOCKET_IFNAME": hosts.card(host)}
            command = hosts.command(host, command)
        processes.append(subprocess.Popen(command, env=os.environ | env, text=True,
                                          stdout=subprocess.PIPE))
    output = "".join(process.communicate()[0] for process in processes)
    if any(process.returncode != 0 for process in processes):
        sys.exit(f"{script[0]} failed")
    return json_lines(output)


def ddp_ms(models: list[str], ranks: int, seconds: float,
           hosts: Hosts | None = None) -> dict[str, float]:
    """Each model's time in the faster of its layouts."""
    best: dict[str, float] = {}
    for layout, chosen in [("nhwc", models), ("nchw", [name for name in models if name != "mlp"])]:
        script = [str(TOOL / "torch_peer.py"), *chosen, "--threads", "1", "--layout", layout,
                  "--seconds", str(seconds)]
        for line in run_ranks(script, ranks, hosts) if chosen else []:
            best[line["model"]] = min(line["ms_per_step"], best.get(line["model"], float("inf")))
    return best


def bench_command(model: str, args: argparse.Namespace) -> list[str]:
    return [args.lionet, "bench", str(EXAMPLES / f"benchmark/{model}.conf"), "--device", "cpu",
            "--threads", "1", "--seconds", str(args.seconds)]


def compare_on_host(args: argparse.Namespace) -> None:
    print(f"{'workers':<9}{'model':<8}{'Lionet ms':>11}{'DDP ms':>9}{'ratio':>7}")
    for workers in args.workers:
        ratios = []
        for model, theirs in ddp_ms(args.models, workers, args.seconds).items():
            command = [*bench_command(model, args), "--workers", str(workers)]
            ours = last_line(subprocess.run(command, capture_output=True, text=True))["ms_per_step"]
            ratios.append(theirs / ours)
            print(f"{workers:<9}{model:<8}{ours:>11.2f}{theirs:>9.2f}{ratios[-1]:>7.2f}")
        print(f"{workers:<9}{'geometric mean':<28}{statistics.geometric_mean(ratios):>7.2f}",
              flush=True)


def compare_on_link(args: argparse.Namespace) -> None:
    with Hosts(2, megabits=args.megabits or 1000) as hosts:
        rate = max(tcp_rate(hosts) for _ in range(3))
        # Rounds of several steps, as one step's traffic overlaps the next one's forward pass.
        args.seconds = max(args.seconds, 12)
        print(f"TCP carries {rate * 8e-6:.0f} Mbit/s")
        for name, settings in [("float32, CURVE", ""), ("float32, clear", "encrypt_tensors: false"),
                               ("bfloat16, CURVE", "wire_format: kWireBfloat16")]:
            command = [*bench_command("mlp", args), "--set", f"cluster {{ {settings} }}"]
            line = last_line(hosts.run_job("ssh", command))
            # Half of the gradients and half of the parameters cross in each direction.
            floor = 4 * line["params"] / rate * 1e3
            print(f"Lionet, {name}: {line['ms_per_step']:.0f} ms a step, "
                  f"{line['ms_per_step'] / floor:.2f} times the {floor:.0f} ms of "
                  f"{4e-6 * line['params']:.1f} MB", flush=True)
        print(f"DDP, float32, clear: {ddp_ms(['mlp'], 2, args.seconds, hosts)['mlp']:.0f} ms")


def tcp_rate(hosts: Hosts) -> float:
    """Bytes a second of one connection from host1 to host0, once it is up to speed."""
    receive = """if True:
        import socket, time
        server = socket.create_server(("", 29518))
        print(flush=True)
        link, count, start = server.accept()[0], 0, time.monotonic() + 0.5
        while (now := time.monotonic()) < start + 2:
            count += len(link.recv(1 << 20)) * (now > start)
        print(count / (now - start))"""
    send = f"""if True:
        import contextlib, socket
        link = socket.create_connection(("{hosts.address("host0")}", 29518))
        with contextlib.suppress(OSError):
            for _ in range(10000):
                link.sendall(bytes(1 << 20))"""
    receiver = hosts.start("host0", [sys.executable, "-c", receive], stdout=subprocess.PIPE)
    assert receiver.stdout is not None
    receiver.stdout.readline()
    hosts.run("host1", [sys.executable, "-c", send])
    return float(receiver.stdout.readline())


def compare_on_slow_link(args: argparse.Namespace) -> None:
    """Both sides train LeNet on 64 samples a host and step, and test every 100 steps."""
    job = ("test_freq: 100 test_after: 100 disp_freq: 100 disp_after: 99 "
           "cluster { nworker_groups: 2 local_sgd {} }")
    with Hosts(2, megabits=args.megabits or 100) as hosts, tempfile.TemporaryDirectory() as folder:
        last_line(hosts.run_job("ssh", [
            args.lionet, "train", EXAMPLES / "fashion-mnist/lenet.conf", "--device", "cpu",
            "--threads", 1, "--steps", args.steps, "--workspace", folder, "--set", job]))
        lines = json_lines(Path(folder, "metrics.jsonl").read_text())
        hit = next((line for line in lines
                    if line["phase"] == "test" and line["accuracy"] >= TARGET_ACCURACY), None)
        if hit is None:
            sys.exit(f"Lionet did not reach {TARGET_ACCURACY} in {args.steps} steps")
        ours = sum(line["samples"] / line["samples_per_s"] for line in lines
                   if line["phase"] == "train" and line["step"] < hit["step"])
        print(f"Lionet, local SGD: {hit['accuracy']:.4f} at step {hit['step']}, after {ours:.1f} s",
              flush=True)
        script = [str(TOOL / "torch_fashion.py"), str(TARGET_ACCURACY), str(args.steps)]
        theirs = run_ranks(script, 2, hosts)[-1]
    print(f"DDP: {theirs['accuracy']:.4f} at step {theirs['step']}, "
          f"after {theirs['seconds']:.1f} s")
    print(f"Lionet is {theirs['seconds'] / ours:.1f} times sooner")


def main() -> None:
    comparisons: dict[str, Callable[[argparse.Namespace], None]] = {
        "host": compare_on_host, "link": compare_on_link, "slow-link": compare_on_slow_link}
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("--lionet", default=TOOL.parents[1] / "build/test/lionet",
                        type=os.path.abspath, help="the program (default: %(default)s)")
    parser.add_argument("--models", default="mlp,lenet,cifar", type=lambda text: text.split(","))
    parser.add_argument("--workers", default="2", type=lambda text: list(map(int, text.split(","))))
    parser.add_argument("--seconds", default=2, type=float, help="of each timing")
    parser.add_argument("--megabits", type=float, help="the link's rate, in place of the usual one")
    parser.add_argument("--steps", default=1500, type=int, help="at most, on the slow link")
    args = parser.parse_args()
    args.lionet = str(args.lionet)
    comparisons[args.comparison](args)


if __name__ == "__main__":
    main()
