"""Muon, rates by layer and the moving average, against PyTorch's own on the same batches."""

import sys
import unittest
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "formats"))

from peers import JobTest, need

need(["torch", "numpy"], "LIONET_TORCH_PYTHON", "run `pip install torch`")

import numpy as np  # noqa: E402
import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn  # noqa: E402

STEPS = 6
BATCH = 32
RATE = 0.02
DECAY = 0.1
# Filters, a wide matrix, a tall one and a head.
JOB = f"""\
name: "muon"
train_steps: {STEPS}
checkpoint_freq: 100
updater {{ type: kMuon weight_decay: {DECAY} learning_rate {{ type: kFixed base_lr: {RATE} }} }}
neuralnet {{
  layer {{ name: "data" type: kInput store_conf {{
    path: "x.npy" label_path: "y.npy" shape: [2, 6, 6] batchsize: {BATCH} shuffle: false }} }}
  layer {{ name: "conv" type: kConvolution convolution_conf {{ num_filters: 5 kernel: 3 }} }}
  layer {{ type: kTanh }}
  layer {{ name: "wide" type: kInnerProduct innerproduct_conf {{ num_output: 7 }} }}
  layer {{ type: kTanh }}
  layer {{ name: "tall" type: kInnerProduct innerproduct_conf {{ num_output: 20 }} }}
  layer {{ type: kTanh }}
  layer {{ name: "head" type: kInnerProduct innerproduct_conf {{ num_output: 4 }} }}
  layer {{ type: kSoftmaxLoss }}
}}
"""
LAYERS = {"conv": (5, 2 * 3 * 3), "wide": (7, 80), "tall": (20, 7), "head": (4, 20)}
HIDDEN = ("conv.weight", "wide.weight", "tall.weight")


class Net(nn.ModuleDict):
    """Its filters are a matrix, as torch.optim.Muon takes nothing else."""

    def __init__(self, start):
        super().__init__({name: nn.Linear(*shape[::-1]) for name, shape in LAYERS.items()})
        self.load_state_dict({name: torch.tensor(start[name]).view_as(value)
                              for name, value in self.state_dict().items()})

    def forward(self, x):
        x = nn.functional.conv2d(x, self.conv.weight.view(5, 2, 3, 3), self.conv.bias).flatten(1)
        for name in "wide", "tall", "head":
            x = self[name](x.tanh())
        return x


def in_float32():
    """PyTorch orthogonalises in bfloat16 whatever the precision, and Lionet only under bf16."""
    return mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone)


class AgainstTorch(JobTest):
    def setUp(self):
        super().setUp()
        torch.set_num_threads(1)
        draw = np.random.default_rng(0)
        self.x = draw.normal(size=(STEPS, BATCH, 2, 6, 6)).astype(np.float32)
        self.y = draw.integers(4, size=(STEPS, BATCH))
        np.save(self.folder / "x.npy", self.x.reshape(-1, 2, 6, 6))
        np.save(self.folder / "y.npy", self.y.ravel())
        self.job.write_text(JOB)

    def torch_trained(self, start, matrices=HIDDEN, adamw_scale=1, layer_decay=1, average=0,
                      **muon):
        net = Net(start)
        optimizers = []
        for name, parameter in net.named_parameters():
            rate = RATE * layer_decay ** list(reversed(LAYERS)).index(name.split(".")[0])
            optimizers.append(
                torch.optim.Muon([parameter], rate, DECAY, **muon) if name in matrices
                else torch.optim.AdamW([parameter], rate * adamw_scale, weight_decay=DECAY))
        averaged = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(average))
        averaged.update_parameters(net)
        for x, y in zip(self.x, self.y, strict=True):
            net.zero_grad()
            nn.functional.cross_entropy(net(torch.from_numpy(x)), torch.from_numpy(y)).backward()
            for optimizer in optimizers:
                optimizer.step()
            averaged.update_parameters(net)
        return {name: value.numpy().ravel() for name, value in averaged.module.state_dict().items()}

    def largest_error(self, workspace, **settings):
        """Of any parameter, as a share of how far PyTorch has moved it."""
        start, ours = self.checkpoint(workspace, 0), self.checkpoint(workspace)
        return max(np.linalg.norm(ours[name] - theirs) / np.linalg.norm(theirs - start[name])
                   for name, theirs in self.torch_trained(start, **settings).items())

    def test_muon_as_it_comes(self):
        for workers in "1", "3":
            with self.subTest(workers):
                self.train(workers, "--workers", workers)
                rounded = self.largest_error(workers)
                with in_float32():
                    exact = self.largest_error(workers)
                print(f"{workers} workers: {exact:.1e} in float32, {rounded:.1e} in bfloat16")
                self.assertLess(exact, 1e-4)
                self.assertLess(rounded, 0.05)

    def test_every_setting(self):
        updater = """updater {
          momentum: 0.8 layer_decay: 0.7 moving_average { decay: 0.6 warmup: false }
          muon_conf { nesterov: false ns_steps: 3 adjust_lr: kMatchRmsAdamW adamw_lr_scale: 0.3
                      include: "head.*" exclude: "wide.weight" } }"""
        for workers in "1", "3":
            with self.subTest(workers), in_float32():
                self.train(workers, "--workers", workers, "--set", updater)
                self.assertLess(self.largest_error(
                    workers, matrices=("conv.weight", "tall.weight", "head.weight"), momentum=0.8,
                    layer_decay=0.7, average=0.6, nesterov=False, ns_steps=3, adamw_scale=0.3,
                    adjust_lr_fn="match_rms_adamw"), 1e-4)


if __name__ == "__main__":
    unittest.main()
