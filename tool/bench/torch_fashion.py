"""examples/fashion-mnist/lenet.conf under PyTorch's DDP, for compare_cluster.py.

Usage, once a rank: torch_fashion.py ACCURACY STEPS. It trains on 64 samples a rank and step until a
test, every 100 steps, reaches the accuracy. Each test prints the seconds spent training so far.
"""

import gzip
import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_peer
from torch import Tensor, nn

DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH = 64


def load(name: str) -> tuple[Tensor, Tensor]:
    def read(kind: str, header: int) -> Tensor:
        data = gzip.decompress((DATA / f"{name}-{kind}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    images = (read("images-idx3", 16).view(-1, 1, 28, 28).float() - 73) / 90
    return images, read("labels-idx1", 8).long()


def main() -> None:
    target, steps = float(sys.argv[1]), int(sys.argv[2])
    torch_peer.tune(1, "fp32")
    torch.manual_seed(0)
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    (images, labels), (test_images, test_labels) = load("train"), load("t10k")
    net = torch_peer.lenet().to(memory_format=torch.channels_last)
    for parameter in net.parameters():  # Lionet's defaults.
        if parameter.dim() > 1:
            nn.init.kaiming_uniform_(parameter, nonlinearity="linear")
        else:
            nn.init.zeros_(parameter)
    model = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    updater = torch.optim.SGD(model.parameters(), 0.02, 0.9, weight_decay=5e-4, fused=True)
    epochs = steps * ranks * BATCH // len(labels) + 1
    batches = torch.cat([torch.randperm(len(labels)) for _ in range(epochs)]).split(BATCH)

    seconds = 0.0
    for step in range(1, steps + 1):
        start = time.perf_counter()
        rows = batches[(step - 1) * ranks + rank]
        updater.zero_grad()
        F.cross_entropy(model(images[rows]), labels[rows]).backward()
        updater.step()
        seconds += time.perf_counter() - start
        if step % 100 != 0:
            continue
        with torch.no_grad():
            guesses = torch.cat([net(part).argmax(1) for part in test_images.split(500)])
        accuracy = (guesses == test_labels).float().mean().item()
        if rank == 0:
            print(json.dumps({"step": step, "accuracy": accuracy, "seconds": seconds}), flush=True)
        dist.barrier()
        if accuracy >= target:
            break
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
