#!/usr/bin/env python3
"""Shows that unlike architectures from torchvision, timm and transformers come out as in PyTorch.

Each net of torch_zoo.py goes through both of PyTorch's ONNX exporters and `lionet import`, and
through the exporter of `Job.from_torch`. The last is then trained for three steps of SGD. PyTorch
does the same in float64. A figure is the largest difference over the largest value, for the worst
tensor. It needs the `lionet` program and a Python with PyTorch, but not the package `lionet`.

    tool/check/torch_models.py
    tool/check/torch_models.py --device cuda --jobs 8
    tool/check/torch_models.py --keep build/models --way from_torch swin t5_encoder
"""

import argparse
import contextlib
import copy
import functools
import io
import json
import logging
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_zoo
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
from compare import find_lionet
from lionet_torch import JobFolder

TOLERANCE = 1e-4
# The columns of each way into Lionet.
WAYS = {"torchscript": ["TorchScript"], "export": ["torch.export"],
        "from_torch": ["from_torch", "loss", "gradients", "3 steps"]}
RATE, MOMENTUM, STEPS = 0.01, 0.9, 3
RECIPE = f"""train_steps: {STEPS} disp_freq: 1 checkpoint_freq: 1
    updater {{ type: kSGD momentum: {MOMENTUM} learning_rate {{ base_lr: {RATE} }} }}"""


class Failed(Exception):
    pass


class Positional(nn.Module):
    def __init__(self, case: torch_zoo.Case) -> None:
        super().__init__()
        self.net = case.module
        self.names = list(case.inputs)

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch_zoo.first_tensor(self.net(**dict(zip(self.names, inputs, strict=True))))


def gap(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> float:
    """A tensor that is all but zero, as the gradient of a bias before a norm is, holds only
    rounding. So none counts as smaller than a hundredth of the largest."""
    least = max(x.abs().max() for x in theirs.values()) / 100
    gaps = [(ours[name].reshape(x.shape) - x).abs().max() / max(x.abs().max(), least)
            for name, x in theirs.items()]
    return float(torch.stack(gaps).max())


def in_double(x: Tensor) -> Tensor:
    return x.double() if x.is_floating_point() else x


class Comparison:
    def __init__(self, name: str, folder: Path, program: str, device: str) -> None:
        self.case = torch_zoo.build(name)
        self.folder = folder
        self.program = program
        self.options = ["--device", device, "--precision", "fp32", "--threads", "1"]
        self.peer = copy.deepcopy(self.case.module).double()
        self.inputs = {key: in_double(x) for key, x in self.case.inputs.items()}
        self.expected = torch_zoo.first_tensor(self.peer.eval()(**self.inputs)).detach()
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "inputs.npz", **{key: x.numpy() for key, x in self.case.inputs.items()})
        np.save(folder / "targets.npy", self.case.targets.numpy())

    def lionet(self, *arguments: str) -> None:
        run = subprocess.run([self.program, *arguments], cwd=self.folder, text=True,
                             capture_output=True, check=False)
        if run.returncode != 0:
            raise Failed(run.stderr.strip().rpartition("lionet: ")[2])

    def output_gap(self, job: str, *options: str) -> float:
        self.lionet("predict", job, "--input", "inputs.npz", "--output", "answer.npy", *options,
                    *self.options)
        return gap({"": torch.from_numpy(np.load(self.folder / "answer.npy"))}, {"": self.expected})

    def through_onnx(self, dynamo: bool) -> list[float]:
        stem = "dynamo" if dynamo else "legacy"
        names = list(self.case.inputs)
        axes: dict[str, Any] = {"dynamic_axes": {name: {0: "batch"} for name in names}}
        if dynamo:
            axes = {"dynamic_shapes": (tuple({0: torch.export.Dim.AUTO} for _ in names),)}
        if not (self.folder / f"{stem}.onnx").exists():
            with torch.no_grad(), contextlib.redirect_stdout(io.StringIO()):
                torch.onnx.export(Positional(copy.deepcopy(self.case)).eval(),
                                  tuple(self.case.inputs.values()), self.folder / f"{stem}.onnx",
                                  dynamo=dynamo, input_names=names, **axes)
        (self.folder / f"{stem}.conf").unlink(missing_ok=True)
        self.lionet("import", f"{stem}.onnx", "--output", f"{stem}.conf")
        return [self.output_gap(f"{stem}.conf")]

    def train_peer(self) -> tuple[Tensor, dict[str, Tensor]]:
        """Its first loss and gradients."""
        loss: Any = self.case.loss
        named = {"cross_entropy": functional.cross_entropy, "mse": functional.mse_loss}
        updater = torch.optim.SGD(self.peer.train().parameters(), RATE, MOMENTUM)
        steps = []
        for _ in range(STEPS):
            updater.zero_grad()
            output = self.peer(**self.inputs)
            if loss in named:
                output = torch_zoo.first_tensor(output)
            value = named.get(loss, loss)(output, in_double(self.case.targets))
            value.backward()
            steps.append((value.detach(), {name: x.grad.clone() for name, x
                                           in self.peer.named_parameters() if x.grad is not None}))
            updater.step()
        return steps[0]

    def through_from_torch(self) -> list[float]:
        home = self.folder / "from_torch"
        if not (home / "job.conf").exists():
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir()
            JobFolder(self.case.module, self.case.inputs, home, self.case.loss, self.case.targets)
        job = str(home / "job.conf")
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        output = self.output_gap(job, "--layer", "module", "--workspace", "run")

        names = list(self.inputs) if len(self.inputs) > 1 else ["data"]
        stores = "".join(
            f'layer {{ name: "{name}" store_conf {{ path: "inputs.npz" shuffle: false '
            + 'label_path: "targets.npy"' * (name == names[0]) + " } }" for name in names)
        self.lionet("train", job, "--workspace", "run", "--set", RECIPE,
                    "--set", f"neuralnet {{ {stores} }}", *self.options)
        first, last = (load_file(self.folder / f"run/checkpoint/step{step}.safetensors")
                       for step in (1, STEPS))
        report = json.loads((self.folder / "run/metrics.jsonl").read_text().partition("\n")[0])
        loss, gradients = self.train_peer()
        ours = {name: first[f"state/{name}/velocity"] / -RATE for name in gradients}
        weights = {name: x for name, x in self.peer.state_dict().items()
                   if name in gradients or ".running_" in name}
        return [output, gap({"": torch.tensor(report["loss"])}, {"": loss}), gap(ours, gradients),
                gap(last, weights)]


def check(name: str, ways: Sequence[str], folder: Path, program: str,
          device: str) -> tuple[str, bool]:
    """The net's lines of the table, and whether it passes."""
    torch.set_num_threads(1)
    torch.backends.mha.set_fastpath_enabled(False)  # TorchScript's exporter has no op for it.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    try:
        comparison = Comparison(name, folder / name, program, device)
    except ModuleNotFoundError as error:
        if error.name != "timm":
            raise
        return f"{name:<14}skipped: there is no timm", True
    cells, faults = [], []
    for way in ways:
        try:
            figures = (comparison.through_from_torch() if way == "from_torch"
                       else comparison.through_onnx(dynamo=way == "export"))
            cells += [f"{figure:.1e}" for figure in figures]
            faults += [f"past {TOLERANCE}"] * (not all(figure <= TOLERANCE for figure in figures))
        except Exception as error:
            faults.append(f"{way}: {str(error)[-600:]}")
            cells += ["failed"] * len(WAYS[way])
    row = f"{name:<14}" + "".join(f"{cell:>14}" for cell in cells)
    return "\n    ".join([row, *faults]), not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", help=f"by default all: {', '.join(torch_zoo.CASES)}")
    parser.add_argument("--way", action="append", choices=WAYS, help="by default all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--lionet", default=find_lionet())
    parser.add_argument("--jobs", type=int, default=1, help="how many nets to check at once")
    parser.add_argument("--keep", type=Path, help="a folder for the exports, which are used again")
    args = parser.parse_args()
    if unknown := set(args.nets) - set(torch_zoo.CASES):
        parser.error(f"there is no net {', '.join(unknown)}")
    ways = args.way or list(WAYS)
    print(" " * 14 + "".join(f"{column:>14}" for way in ways for column in WAYS[way]), flush=True)
    failures = 0
    with (tempfile.TemporaryDirectory() as scratch,
          multiprocessing.get_context("fork").Pool(args.jobs) as pool):
        each = functools.partial(check, ways=ways, folder=Path(args.keep or scratch).resolve(),
                                 program=str(Path(args.lionet).resolve()), device=args.device)
        for lines, passed in pool.imap(each, args.nets or torch_zoo.CASES):
            print(lines, flush=True)
            failures += not passed
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
