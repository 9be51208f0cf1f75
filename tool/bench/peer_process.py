"""PyTorch's side of a comparison, with each model in a process of its own.

torch.compile takes minutes on a deep net, mostly on one core. So all peers compile side by side,
and then wait, holding little memory, until each in turn is timed with the machine to itself.
"""

import argparse
import fcntl
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch_peer
from torch._functorch import config as functorch_config

# Importing PyTorch takes seconds, so the peers are forked from one process that has done so.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch", "torch._dynamo", "torchvision"])

_steps: dict[str, Callable[[], None]] = {}  # In a peer's process, by mode and layout.
_captured: set[str] = set()


def _eager_peak(model: str, batch: int, settings: argparse.Namespace, turns: Path) -> int:
    """What PyTorch's tensors take on the GPU. This is also where cuDNN times its kernels, which it
    remembers, so nets that are made of convolutions take turns."""
    with torch.device("meta"):
        layers = torch_peer.MODELS[model][0]().modules()
    with turns.open() as lock:
        if sum(isinstance(layer, torch.nn.Conv2d) for layer in layers) > 1:
            fcntl.flock(lock, fcntl.LOCK_EX)
        step = torch_peer.plain_step(model, batch, False, settings)
        step()
        torch.cuda.reset_peak_memory_stats()
        step()
        del step
        torch.cuda.empty_cache()
        return int(torch.cuda.max_memory_allocated())


def _prepare(model: str, batch: int, settings: argparse.Namespace, turns: Path) -> int:
    torch_peer.tune(settings.threads, settings.precision)
    on_gpu = settings.device == "cuda"
    if on_gpu:
        torch.cuda.set_device(settings.card)
    # Otherwise the backward pass is compiled while the forward pass's activations are held.
    functorch_config.force_non_lazy_backward_lowering = True
    has_images = len(torch_peer.MODELS[model][1]) == 3
    layouts = ["nchw"] if settings.precision == "default" else ["nhwc", "nchw"]
    settings.layout = layouts[0]
    peak = _eager_peak(model, batch, settings, turns) if on_gpu else 0
    print(f"{model} in {settings.precision}: preparing PyTorch", file=sys.stderr, flush=True)
    for mode in settings.modes:
        # The compiler chooses its own layout for convolutions.
        for layout in layouts[:1] if mode == "compile" or not has_images else layouts:
            settings.layout = layout
            name = f"{mode} {settings.precision} {layout if has_images else ''}".strip()
            _steps[name] = torch_peer.plain_step(model, batch, mode == "compile", settings)
            if mode == "compile":
                _steps[name]()
                torch.cuda.empty_cache()
    return peak


def _time(settings: argparse.Namespace) -> dict[str, float]:
    for name in _steps.keys() - _captured:
        if settings.device == "cuda" and not name.startswith("eager"):
            _steps[name] = torch_peer.captured(_steps[name])
        _captured.add(name)
    return {name: 1e3 * torch_peer.seconds_per_step(step, settings)
            for name, step in _steps.items()}


class Peer:
    """One model in one precision. It starts to get ready when it is made."""

    _turns = tempfile.NamedTemporaryFile()  # noqa: SIM115  It lasts as long as the program.

    def __init__(self, model: str, batch: int, settings: argparse.Namespace) -> None:
        self._settings = settings
        self._process = ProcessPoolExecutor(1, PROCESSES)
        self._ready = self._process.submit(_prepare, model, batch, settings, Path(self._turns.name))

    def eager_bytes(self) -> int:
        """It waits until the peer is ready. On the CPU this is 0."""
        return self._ready.result()

    def milliseconds(self) -> dict[str, float]:
        """A step's time in each mode and layout."""
        return self._process.submit(_time, self._settings).result()

    def close(self) -> None:
        self._process.shutdown()
