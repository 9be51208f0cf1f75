#!/usr/bin/env python3
"""Shows that the example ResNet-18 gives PyTorch's outputs with the published weights.

An error is the largest difference between two scores, over PyTorch's largest score. Run it with a
Python that has PyTorch, NumPy, safetensors and huggingface_hub, which fetches the weights.

    tool/check/torch_pretrained.py
    tool/check/torch_pretrained.py --device cuda
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from torch_gradients import TOLERANCE, add_lionet_options, run_lionet

ROOT = Path(__file__).resolve().parents[2]
Weights = dict[str, Tensor]


def resnet18(weights: Weights, pixels: Tensor) -> Tensor:
    def conv_bn(x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        filters = weights[f"{conv}.weight"]
        roles = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(F.conv2d(x, filters, None, stride, filters.size(-1) // 2),
                            *(weights[f"{norm}.{role}"] for role in roles))

    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x = F.max_pool2d(conv_bn((pixels / 255 - mean) / deviation, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        y = conv_bn(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu()
        if halves:
            x = conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + conv_bn(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def made_up_photo() -> Tensor:
    coarse = torch.rand(1, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    return F.interpolate(255 * coarse, size=224, mode="bilinear").round()


# name: (repository, peer, input, job, layer of scores, settings)
MODELS = {
    "resnet18": ("timm/resnet18.a1_in1k", resnet18, made_up_photo, "fine-tune/resnet18.conf", "fc",
                 'neuralnet { layer { name: "fc" innerproduct_conf { num_output: 1000 } } }'),
}


def check(name: str, folder: Path, args: argparse.Namespace) -> bool:
    repository, peer, make_input, job, layer, settings = MODELS[name]
    path = hf_hub_download(repository, "model.safetensors")
    x = make_input()
    np.save(folder / "x.npy", x.numpy())
    theirs = peer(load_file(path), x)
    errors = []
    for device in args.device:
        run_lionet(args.lionet, folder, "predict", ROOT / "examples" / job, "--input", "x.npy",
                   "--layer", layer, "--output", "y.npy", "--batch", 1, "--device", device,
                   "--precision", "fp32", "--threads", args.threads, "--set", settings,
                   "--set", f"checkpoint_path: {json.dumps(path, ensure_ascii=False)}")
        ours = torch.from_numpy(np.load(folder / "y.npy")).view_as(theirs)
        errors.append(float((ours - theirs).abs().max() / theirs.abs().max()))
        print(f"{name:<9} {device:<9} {'ok  ' if errors[-1] <= TOLERANCE else 'FAIL'} "
              f"error {errors[-1]:.1e}", flush=True)
    return all(error <= TOLERANCE for error in errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--device", default=["cpu", "opencl"], type=lambda text: text.split(","),
                        help="a list of Lionet's (default: cpu,opencl); PyTorch runs on the CPU")
    add_lionet_options(parser)
    args = parser.parse_args()
    if unknown := [model for model in args.models if model not in MODELS]:
        parser.error(f"there is no model {unknown[0]}; there are {', '.join(MODELS)}")
    torch.set_num_threads(args.threads)
    with tempfile.TemporaryDirectory() as folder:
        results = [check(name, Path(folder), args) for name in args.models]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
