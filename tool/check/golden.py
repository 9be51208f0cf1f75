#!/usr/bin/env python3
"""Writes the data, the first weights and the expected last ones of the jobs in test/e2e/golden/.

    tool/check/golden.py

Each job has a twin here, which PyTorch trains in float64. Lionet takes no part. Run it with a
Python that has torch, numpy and safetensors; test/e2e/golden_test.py needs none of them.
"""

import json
import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

FOLDER = Path(__file__).resolve().parents[2] / "test/e2e/golden"
STEPS = 10
BATCH = 6
RECORDS = 20  # No multiple of the batch, so that some batches run on across the end of an epoch.
OUTPUTS = 3


class Weights:
    """A job's tensors under Lionet's names, each drawn when a layer first asks for it."""

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.start: dict[str, Tensor] = {}
        self.now: dict[str, Tensor] = {}

    def draw(self, *shape: int, low: float = -1, high: float = 1) -> Tensor:
        numbers = [self.random.uniform(low, high) for _ in range(math.prod(shape))]
        return torch.tensor(numbers, dtype=torch.float32).reshape(shape)

    def get(self, name: str, *shape: int, around: float = 0) -> Tensor:
        if name not in self.now:
            spread = 0.25 if len(shape) == 1 else math.sqrt(3 / math.prod(shape[1:]))
            self.start[name] = self.draw(*shape, low=around - spread, high=around + spread)
            self.now[name] = self.start[name].double().requires_grad_("running" not in name)
        return self.now[name]

    def linear(self, name: str, x: Tensor, outputs: int, bias: bool = True) -> Tensor:
        return F.linear(x, self.get(f"{name}.weight", outputs, x.shape[-1]),
                        self.get(f"{name}.bias", outputs) if bias else None)

    def conv(self, name: str, x: Tensor, filters: int, kernel: int, bias: bool = True,
             groups: int = 1, stride: int = 1, padding: int = 0) -> Tensor:
        weight = self.get(f"{name}.weight", filters, x.shape[1] // groups, kernel, kernel)
        return F.conv2d(x, weight, self.get(f"{name}.bias", filters) if bias else None,
                        stride=stride, padding=padding, groups=groups)

    def scale_and_shift(self, name: str, size: int) -> tuple[Tensor, Tensor]:
        return self.get(f"{name}.weight", size, around=1), self.get(f"{name}.bias", size)

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self.scale_and_shift(name, x.shape[-1]))

    def batch_norm(self, name: str, x: Tensor, shards: int) -> Tensor:
        """Each micro-batch has its own statistics, and the running averages take their mean."""
        channels = x.shape[1]
        mean = self.get(f"{name}.running_mean", channels)
        variance = self.get(f"{name}.running_var", channels, around=1)
        affine = self.scale_and_shift(name, channels)
        copies = [(mean.clone(), variance.clone()) for _ in range(shards)]
        parts = [F.batch_norm(part, *running, *affine, training=True)
                 for part, running in zip(x.chunk(shards), copies, strict=True)]
        if torch.is_grad_enabled():
            mean.copy_(sum(running[0] for running in copies) / shards)
            variance.copy_(sum(running[1] for running in copies) / shards)
        return torch.cat(parts)

    def gates(self, name: str, letters: str, inputs: int, hidden: int) -> list[Tensor]:
        """The weights and biases of a recurrent cell, as PyTorch's takes them."""
        def joined(kind: str, *shape: int) -> Tensor:
            return torch.cat([self.get(f"{name}.{kind}{letter}", *shape) for letter in letters])

        bias = joined("b", hidden)
        return [joined("W", hidden, inputs), joined("U", hidden, hidden), bias, 0 * bias]


# ---- The nets. Each gives the mean loss of a batch.


def convnet(w: Weights, x: Tensor, y: Tensor) -> Tensor:
    x = F.max_pool2d(F.relu(w.conv("conv1", x, 6, 3, padding=1)), 3, stride=2, padding=1)
    x = F.avg_pool2d(torch.tanh(w.conv("conv2", x, 6, 2, groups=3)), 2, stride=1)
    return F.cross_entropy(w.linear("head", x.flatten(1), OUTPUTS), y)


def residual(w: Weights, x: Tensor, y: Tensor) -> Tensor:
    x = w.conv("conv1", x, 4, 3, bias=False, stride=2, padding=1)
    x = F.relu(w.batch_norm("norm1", x, shards=3))
    x = x + w.batch_norm("norm2", w.conv("conv2", x, 4, 3, bias=False, padding=1), shards=3)
    return F.cross_entropy(w.linear("head", F.silu(x).mean((2, 3)), OUTPUTS), y)


def lstm(w: Weights, x: Tensor, y: Tensor) -> Tensor:
    h = c = x.new_zeros(len(x), 5)
    for step in x.unbind(1):
        h, c = torch.lstm_cell(step, (h, c), *w.gates("lstm", "ifgo", x.shape[2], 5))
    return F.cross_entropy(w.linear("head", h, OUTPUTS), y)


def gru(w: Weights, x: Tensor, y: Tensor) -> Tensor:
    h = x.new_zeros(len(x), 5)
    for step in x.unbind(1):
        h = torch.gru_cell(step, h, *w.gates("gru", "rzc", x.shape[2], 5))
    return (w.linear("head", h, OUTPUTS) - y).square().sum(1).mean() / 2


def transformer(w: Weights, x: Tensor, y: Tensor) -> Tensor:
    _, length, width = x.shape
    x = x + w.get("position.weight", length, width)
    packed = w.linear("qkv", w.layer_norm("norm1", x), 3 * width, bias=False)
    q, k, v = (part.unflatten(2, (3, -1)).transpose(1, 2) for part in packed.chunk(3, dim=2))
    heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + w.linear("mix", heads.transpose(1, 2).flatten(2), width)
    x = x + w.linear("down", F.gelu(w.linear("up", w.layer_norm("norm2", x), 16)), width)
    return F.cross_entropy(w.linear("head", x.flatten(1), OUTPUTS), y)


# ---- The updaters. Each takes the parameters, and gives the function that makes a step at a rate.

Step = Callable[[float], None]
Updater = Callable[[list[Tensor]], Step]


def pytorchs(kind: type, **settings: object) -> Updater:
    def start(parameters: list[Tensor]) -> Step:
        optimizer = kind(parameters, lr=1, **settings)

        def step(rate: float) -> None:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()

        return step

    return start


def sgd(parameters: list[Tensor]) -> Step:
    """The rate is inside the momentum, as in Caffe. PyTorch's differs once the rate changes."""
    velocities = [torch.zeros_like(w) for w in parameters]

    def step(rate: float) -> None:
        for w, velocity in zip(parameters, velocities, strict=True):
            w += velocity.mul_(0.9).sub_(rate * (w.grad + 0.01 * w))

    return step


def adam(parameters: list[Tensor]) -> Step:
    """Unlike PyTorch's, kAdam has no bias correction, and adds its delta under the root."""
    moments = [(torch.zeros_like(w), torch.zeros_like(w)) for w in parameters]

    def step(rate: float) -> None:
        for w, (m, u) in zip(parameters, moments, strict=True):
            w -= rate * m.lerp_(w.grad, 0.1) / (u.lerp_(w.grad**2, 0.001) + 1e-8).sqrt()

    return step


def warm_cosine(step: int) -> float:
    return (step + 1) / 3 if step < 3 else (1 + math.cos(math.pi * (step - 3) / (STEPS - 3))) / 2


@dataclass
class Case:
    net: Callable[[Weights, Tensor, Tensor], Tensor]
    sample: tuple[int, ...]
    updater: Updater
    rate: Callable[[int], float]
    clip_norm: float = math.inf
    classifies: bool = True


CASES = {
    "conv-pool-sgd": Case(convnet, (2, 7, 8), sgd, lambda step: 0.1 * 0.5 ** (step // 4)),
    "batch-norm-adam": Case(residual, (2, 7, 8), adam, lambda _: 0.003),
    "lstm-adamw": Case(lstm, (5, 3), pytorchs(torch.optim.AdamW, weight_decay=0.1),
                       lambda _: 0.02, clip_norm=0.2),
    "gru-nesterov": Case(gru, (5, 3), pytorchs(torch.optim.SGD, momentum=0.8, nesterov=True),
                         lambda _: 0.1, clip_norm=1, classifies=False),
    "transformer-adamw": Case(transformer, (5, 12),
                              pytorchs(torch.optim.AdamW, weight_decay=0.1, betas=(0.9, 0.95)),
                              lambda step: 0.01 * warm_cosine(step), clip_norm=1),
}


def clip(parameters: Iterable[Tensor], most: float) -> bool:
    """Whether it has shortened the gradients. PyTorch's own function adds 1e-6 to their norm."""
    gradients = [w.grad for w in parameters]
    norm = float(torch.cat([gradient.flatten() for gradient in gradients]).norm())
    for gradient in gradients:
        gradient *= min(1, most / norm)
    return norm > most


def write(name: str, case: Case) -> None:
    w = Weights(name)
    x = w.draw(RECORDS, *case.sample)
    labels = torch.tensor([w.random.randrange(OUTPUTS) for _ in range(RECORDS)])
    y = labels if case.classifies else w.draw(RECORDS, OUTPUTS)
    with torch.no_grad():
        case.net(w, x[:BATCH].double(), y[:BATCH])  # It draws the weights.
    parameters = [tensor for tensor in w.now.values() if tensor.requires_grad]
    update = case.updater(parameters)
    clipped = 0
    for step in range(STEPS):
        rows = torch.arange(step * BATCH, (step + 1) * BATCH) % RECORDS
        for parameter in parameters:
            parameter.grad = None
        case.net(w, x[rows].double(), y[rows]).backward()
        with torch.no_grad():
            clipped += clip(parameters, case.clip_norm)
            update(case.rate(step))

    np.save(FOLDER / name / "x.npy", x.numpy())
    np.save(FOLDER / name / "y.npy", y.numpy())
    save_file(w.start, FOLDER / name / "start.safetensors")
    lines = [f'"{key}": {json.dumps([round(value, 8) for value in tensor.flatten().tolist()])}'
             for key, tensor in w.now.items()]
    (FOLDER / name / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    least = min(float((w.now[key].detach() - w.start[key]).abs().max()) for key in w.now)
    print(f"{name}: each tensor has moved by {least:.2g} or more; {clipped} steps were clipped")


if __name__ == "__main__":
    for entry in CASES.items():
        write(*entry)
