#!/usr/bin/env python3
"""Shows that each benchmark job has PyTorch's loss and gradients on the same weights and batch.

Lionet trains for one step of SGD with momentum at a rate of 1, after which its checkpoint holds
each gradient, negated, as the updater's state. An error is the length of the difference over that
of PyTorch's gradient, for the worst parameter. Run it with a Python that has PyTorch, NumPy and
safetensors.

    tool/check/torch_gradients.py
    tool/check/torch_gradients.py --device opencl lenet char-gpt
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
import torch_peer
from compare import ROOT, find_lionet

TOLERANCE = 1e-3
ONE_STEP = """disp_freq: 1 checkpoint_path: "start.safetensors"
              updater { type: kSGD momentum: 0.5 weight_decay: 0 learning_rate { base_lr: 1 } }"""


def run_lionet(program: str, folder: Path, *arguments: object) -> str:
    run = subprocess.run([program, *map(str, arguments)], cwd=folder, text=True,
                         capture_output=True, check=False)
    if run.returncode != 0:
        sys.exit(f"lionet {arguments[0]} failed:\n{run.stderr}")
    return run.stdout


def relative_error(ours: Tensor, theirs: Tensor) -> float:
    error = float((ours.double() - theirs.double()).norm() / theirs.double().norm())
    return error if error >= 0 else float("inf")


def layers_with_parameters(listing: str) -> list[str]:
    """From the table of `lionet check`, whose last two columns are parameters and arithmetic."""
    rows = [line.split() for line in listing.split("\n\n")[0].splitlines()[1:]]
    return [row[0] for row in rows if row[-2] != "0"]


def by_lionet_name(model: nn.Module, layers: list[str],
                   part: Callable[[Tensor], Tensor]) -> Iterator[tuple[str, Tensor]]:
    """`part` of each parameter. Both sides list their layers in the order in which they run."""
    modules = [module for module in model.modules() if any(True for _ in module.parameters(False))]
    if isinstance(model, torch_peer.Gpt):
        # The net itself holds the positions, which follow the tokens; the last layer is tied.
        modules[:2] = modules[1::-1]
        layers = layers[:-1]
    for layer, module in zip(layers, modules, strict=True):
        if isinstance(module, nn.GRU):
            kinds = {"W": module.weight_ih_l0, "U": module.weight_hh_l0, "b": module.bias_ih_l0}
            for kind, gates in kinds.items():
                for gate, tensor in zip("rzc", part(gates).chunk(3), strict=True):
                    yield f"{layer}.{kind}{gate}", tensor
            continue
        for role, parameter in module.named_parameters(recurse=False):
            yield f"{layer}.{'bias' if role == 'bias' else 'weight'}", part(parameter)


def make_peer(name: str) -> nn.Module:
    model = torch_peer.MODELS[name][0]()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.LayerNorm):  # Scales of 1 would hide a mix-up.
            nn.init.uniform_(module.weight, 0.5, 1)
            nn.init.uniform_(module.bias, -0.2, 0.2)
        if isinstance(module, nn.GRU):  # Lionet's has one bias a gate.
            nn.init.zeros_(module.bias_hh_l0)
    for module in model.modules():
        if isinstance(module, torch_peer.Residual):  # Weak branches, as in a trained net.
            nn.init.uniform_(module.body[-1].weight, 0.05, 0.1)
    return model


def write_batch(name: str, batch: int, folder: Path) -> tuple[Tensor, Tensor, str]:
    """The inputs, their labels, and the settings with which the job's input reads them."""
    _, shape, classes, _, _ = torch_peer.MODELS[name]
    if name in torch_peer.TEXT_MODELS:
        tokens = torch.randint(classes, (batch, shape[0] + 1))
        np.save(folder / "x.npy", tokens.flatten().int().numpy())
        return tokens[:, :-1], tokens[:, 1:], 'name: "text" char_rnn_conf { path: "x.npy" }'
    x, y = torch.randn(batch, *shape), torch.randint(classes, (batch,))
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "y.npy", y.numpy())
    return x, y, 'name: "data" store_conf { path: "x.npy" label_path: "y.npy" }'


def peer_step(model: nn.Module, layers: list[str], x: Tensor, y: Tensor) -> dict[str, Tensor]:
    model.zero_grad()
    loss = F.cross_entropy(model(x).flatten(0, -2), y.flatten())
    loss.backward()
    gradients = by_lionet_name(model, layers, lambda parameter: parameter.grad.clone())
    return {"loss": loss.detach(), **dict(gradients)}


def lionet_step(job: Path, batch: int, reads: str, folder: Path,
                args: argparse.Namespace) -> dict[str, Tensor]:
    run_lionet(args.lionet, folder, "train", job, "--device", args.device, "--steps", 1,
               "--batch", batch, "--threads", args.threads, "--workspace", "run",
               "--precision", "fp32",
               "--set", ONE_STEP, "--set", f"neuralnet {{ layer {{ {reads} }} }}")
    report = json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[0])
    saved = load_file(folder / "run/checkpoint/step1.safetensors")
    gradients = {key.split("/")[1]: -state for key, state in saved.items() if key.count("/") == 2}
    return {"loss": torch.tensor(report["loss"]), **gradients}


def worst_gradient(ours: dict[str, Tensor], theirs: dict[str, Tensor]) -> float:
    return max(relative_error(ours[name], theirs[name]) for name in theirs if name != "loss")


def check(name: str, folder: Path, args: argparse.Namespace) -> bool:
    torch.manual_seed(0)
    job = ROOT / f"examples/benchmark/{name}.conf"
    layers = layers_with_parameters(run_lionet(args.lionet, folder, "check", job))
    model = make_peer(name)
    batch = min(args.batch, torch_peer.usual_batch(name, "cpu"))
    start = dict(by_lionet_name(model, layers, lambda parameter: parameter.detach().clone()))
    save_file(start, folder / "start.safetensors")
    x, y, reads = write_batch(name, batch, folder)
    ours = lionet_step(job, batch, reads, folder, args)
    theirs = peer_step(model, layers, x, y)
    if ours.keys() != theirs.keys():
        sys.exit(f"only one side of {name} has {sorted(ours.keys() ^ theirs.keys())}")

    error, allowed, note = worst_gradient(ours, theirs), TOLERANCE, ""
    if error > allowed:
        # Rounding flips the odd ReLU, which a deep net magnifies. Float64 then judges both sides.
        exact = peer_step(model.double(), layers, x.double() if x.is_floating_point() else x, y)
        error, peer_error = worst_gradient(ours, exact), worst_gradient(theirs, exact)
        allowed = max(allowed, 2 * peer_error)
        note = f" from float64, where PyTorch's float32 is {peer_error:.1e} off"
    matches = error <= allowed and relative_error(ours["loss"], theirs["loss"]) <= TOLERANCE / 10
    print(f"{name:<9} {'ok  ' if matches else 'FAIL'} {sum(map(Tensor.numel, start.values())):>9} "
          f"parameters, loss {float(ours['loss']):.6f} against {float(theirs['loss']):.6f}, "
          f"gradients {error:.1e}{note}", flush=True)
    return matches


def add_lionet_options(parser: argparse.ArgumentParser) -> None:
    def absolute(program: str) -> str:
        return str(Path(program).absolute()) if "/" in program else program

    parser.add_argument("--lionet", type=absolute, default=find_lionet() or "lionet",
                        help="the program (default: %(default)s)")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    written = [name for name in torch_peer.MODELS if name not in torch_peer.IMPORTED]
    parser.add_argument("models", nargs="*", default=written)
    parser.add_argument("--device", default="cpu", help="Lionet's; PyTorch runs on the CPU")
    parser.add_argument("--batch", type=int, default=2, help="at most (default: %(default)s)")
    add_lionet_options(parser)
    args = parser.parse_args()
    if unknown := [model for model in args.models if model not in written]:
        parser.error(f"there is no model {unknown[0]}; there are {', '.join(written)}")
    torch.set_num_threads(args.threads)
    results = []
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            results.append(check(name, Path(folder), args))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
