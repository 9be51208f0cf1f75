"""Job.from_torch against PyTorch, and DataFrames. tool/check/torch_models.py has more nets."""

import copy
import os
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "test/formats"))
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tool/check"))

from peers import need

need(["torch", "torchvision", "onnxscript", "pandas"], "LIONET_TORCH_PYTHON", "run tool/test.sh")

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import torch  # noqa: E402
from harness import DEVICE, LIONET, JobTest, has_device  # noqa: E402
from package import HERE, RUN, import_lionet, run_guide  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

lionet = import_lionet()
torch.set_num_threads(1)

SGD = {"type": "kSGD", "momentum": 0.9, "learning_rate": {"type": "kFixed", "base_lr": 0.1}}


class Awkward(nn.Module):
    """All that an exporter for inference gets wrong, and outputs of every kind."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(7, 4, padding_idx=0)
        self.norm = nn.BatchNorm1d(4, momentum=0.3)
        self.held_norm = nn.BatchNorm1d(4)
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.teacher = nn.Linear(4, 4)
        self.unused = nn.Linear(2, 2)
        self.head = nn.Linear(4, 7)
        self.head.weight = self.words.weight
        self.gain = nn.Parameter(torch.tensor(0.7))
        self.register_buffer("shift", torch.randn(4))
        self.held_norm.eval()

    def forward(self, ids, facts):
        steps = self.words(ids)
        x = self.held_norm(self.frozen(self.norm(steps.mean(1) + facts.unsqueeze(1)))) + self.shift
        with torch.no_grad():
            taught = self.teacher(x)
        x = x.tanh() * self.gain + taught + 0.5 * x.detach()
        x = torch.linalg.solve(self.frozen.weight + 3 * torch.eye(4), x.T).T
        extra = {"steps": steps.transpose(0, 1)} if self.training else {}
        return {"spread": x.var(), "scores": self.head(x), **extra}


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = nn.Parameter(torch.ones(3))

    def forward(self, x):
        from torchvision.ops import stochastic_depth

        values = x[:, None, :, None]
        attended = functional.scaled_dot_product_attention(0 * values, values, values,
                                                           dropout_p=0.5 * self.training)
        return self.gains * torch.stack([functional.dropout(x, 0.75, self.training),
                                         stochastic_depth(x, 0.5, "row", self.training),
                                         attended[:, 0, :, 0]], 2)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: -gradient)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.function = function

    def forward(self, x):
        return self.function(self.linear(x))


class TorchTest(JobTest):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        torch.manual_seed(0)

    def assert_state(self, ours, module, tolerance):
        self.assertEqual(list(ours), list(module.state_dict()))
        for name, theirs in module.state_dict().items():
            np.testing.assert_allclose(ours[name], theirs.numpy(), tolerance, tolerance / 10,
                                       err_msg=name, strict=True)

    def test_a_module_and_its_loss_train_as_in_pytorch(self):
        def loss_of(net):
            return lambda out, labels: (
                functional.cross_entropy(out["scores"], labels, torch.arange(1.0, 8),
                                         label_smoothing=0.1)
                + 0.1 * (out["spread"] + net.norm.bias.exp().sum())
                + (0.1 * out["steps"][1].square().mean() if "steps" in out else 0))

        module = Awkward()
        peer = copy.deepcopy(module)
        inputs, labels = (torch.randint(7, (8, 5)), torch.randn(8)), torch.randint(7, (8,))
        draws = torch.get_rng_state()
        with torch.no_grad():
            job = lionet.Job.from_torch(module, inputs, loss_of(module),
                                        updater={**SGD, "weight_decay": 0.05})
        self.assertTrue(torch.equal(torch.get_rng_state(), draws))
        self.assert_state(job.state_dict(), peer, 0)
        job.set_data(inputs, labels).train(steps=3, **RUN)
        self.assert_state({name: x.numpy() for name, x in module.state_dict().items()}, peer, 0)
        self.assertEqual([part.training for part in module.modules()],
                         [part.training for part in peer.modules()])

        updater = torch.optim.SGD(peer.parameters(), 0.1, 0.9, weight_decay=0.05)
        for _ in range(3):
            updater.zero_grad()
            loss_of(peer)(peer(*inputs), labels).backward()
            updater.step()
        self.assert_state(job.state_dict(), peer, 1e-4)
        job.load_into(module)
        answers = job.predictor(**HERE).predict({"ids": inputs[0][:5], "facts": inputs[1][:5]})
        scores = module.eval()(*inputs)["scores"].detach()
        np.testing.assert_allclose(answers, scores[:5], atol=1e-5)

    def test_dropout_is_for_training_and_an_evaluation_counts_each_sample_once(self):
        ones = torch.ones(500, 4)
        job = lionet.Job.from_torch(Noisy().eval(), ones, "mse", disp_freq=1,
                                    updater={"learning_rate": {"base_lr": 0}})
        targets = torch.arange(503.0).reshape(-1, 1, 1).expand(-1, 4, 3) / 100
        job.set_data(ones, torch.zeros(500, 4, 3))
        job.set_data(torch.ones(503, 4), targets, phase="test")
        lines = []
        result = job.train(steps=10, workers=2, on_metrics=lines.append, **RUN)
        # The mean square of each of the three, where a part p is dropped: 1 + p / (1 - p) / keys.
        self.assertAlmostEqual(np.mean([line["loss"] for line in lines[:10]]), (4 + 2 + 1.25) / 3,
                               delta=0.06)
        self.assertAlmostEqual(result.test["loss"], float((1 - targets).square().mean()), places=4)

    def test_a_confident_mistake_has_a_finite_loss_and_gradient(self):
        module = nn.Linear(1, 1, bias=False)
        nn.init.constant_(module.weight, 200)
        x, y = torch.tensor([[1.0], [-1], [0]]), [0, 1, 1]
        job = lionet.Job.from_torch(module, x, nn.BCEWithLogitsLoss(), updater=SGD)
        job.set_data(x, y).train(steps=1, **RUN)
        np.testing.assert_allclose(job.state_dict()["weight"], 200 - 0.1 * 2 / 3, rtol=1e-7)

    def test_a_loss_without_targets_and_gradients_at_the_edges(self):
        def loss(y):
            return torch.logaddexp(200 * y, y).mean() + torch.cdist(y, y).mean()

        module = nn.Sequential(nn.Linear(2, 2), nn.ReLU6(inplace=True))
        nn.init.zeros_(module[0].bias)
        nn.init.eye_(module[0].weight)
        x = torch.tensor([[0.0, 1], [2, 6], [3, -1]])
        job = lionet.Job.from_torch(module, x, loss, updater=SGD)
        job.set_data(x).train(**RUN)
        loss(module(x)).backward()
        torch.optim.SGD(module.parameters(), 0.1).step()
        self.assert_state(job.state_dict(), module, 1e-4)
        np.testing.assert_allclose(job.predictor(**HERE).predict(-x), module(-x).detach(), 1e-4)

    def test_a_loss_sees_the_whole_batch_however_it_counts_the_samples(self):
        def contrast(y):
            return functional.cross_entropy(y @ y.T, torch.arange(len(y)))

        def looping(y):
            return torch.stack([row - y.mean(0) for row in y])

        x = torch.randn(6, 2)
        for function, loss, rows in [(lambda y: y.view(len(y), -1) - y.mean(0), contrast, 4),
                                     (looping, lambda y: contrast(looping(y)), 6)]:
            module = Applying(function)
            job = lionet.Job.from_torch(module, x[:rows], loss, updater=SGD)
            job.set_data(x).train(batch=6, overwrite=True, **RUN)
            loss(module(x)).backward()
            torch.optim.SGD(module.parameters(), 0.1).step()
            self.assert_state(job.state_dict(), module, 1e-4)

    def test_an_example_of_one_row_and_targets_for_a_layer(self):
        module = Applying(lambda y: y[:, :1].squeeze())
        x, targets = torch.randn(4, 2), torch.randn(4)
        job = lionet.Job.from_torch(module, x[:1], "kEuclideanLoss", updater=SGD)
        job.set_data(x, targets).train(batch=4, micro_batch=1, **RUN)
        (functional.mse_loss(module(x), targets) / 2).backward()
        torch.optim.SGD(module.parameters(), 0.1).step()
        self.assert_state(job.state_dict(), module, 1e-4)

    def test_what_a_job_cannot_keep_is_refused(self):
        x = torch.randn(4, 2)
        for module, example, text in [
            (Applying(Reversal.apply), x, "gradient of 'linear.weight'"),
            (Applying(lambda y: y if y.sum() > 0 else -y), x, "cannot trace"),
            (nn.utils.parametrizations.spectral_norm(nn.Linear(2, 2)), x, "changes .*_u"),
            (nn.BatchNorm1d(2, momentum=None), x, "momentum"),
            (nn.LazyLinear(2), x, "lazy"),
            (nn.Linear(3, 2), x, "fails on the example"),
            (nn.Bilinear(2, 2, 2), (x, x[:3]), "first axis"),
            (functional.relu, x, "torch.nn.Module"),
        ]:
            with self.subTest(text):
                self.assertRaisesRegex(lionet.BadInput, text, lionet.Job.from_torch, module,
                                       example, folder="kept")
                self.assertEqual(list(Path("kept").iterdir()), [])
        for options, text in [({"loss": "hinge"}, "cross_entropy"), ({"folder": "."}, "not empty")]:
            self.assertRaisesRegex(lionet.BadInput, text, lionet.Job.from_torch, nn.Linear(2, 2), x,
                                   **options)

    def test_a_dataframe_is_a_table(self):
        draw = np.random.default_rng(0)
        table = pd.DataFrame({"size": draw.normal(50, 10, 64), "new": draw.random(64) < 0.5,
                              "zone": pd.Categorical(draw.choice([10, 20, 30], 64))},
                             index=draw.permutation(64))
        prices = 2 * table["size"] + 5 * table["new"] + 7 * (table["zone"] == 20)
        kinds = np.where(table["zone"] == 20, "mid, dear", "édge")
        new = table[["zone", "size", "new"]][:9]

        def trained(loss, records, labels):
            job = lionet.Job.build(name=loss, train_steps=400, updater=SGD, neuralnet={"layer": [
                {"name": "data", "type": "kInput", "store_conf": {"batchsize": [16]}},
                {"type": "kInnerProduct"}, {"type": loss}]})
            job.set_data(records, labels).train(**RUN)
            return job.predictor(**HERE)

        model = trained("kEuclideanLoss", table, prices.rename("price"))
        self.assertEqual(model.output_names, ["price"])
        np.testing.assert_allclose(model.predict(new)[:, 0], prices[:9], atol=1e-2)
        model = trained("kSoftmaxLoss", table.assign(kind=kinds), "kind")
        self.assertEqual([model.output_names[best] for best in model.predict(new).argmax(1)],
                         list(kinds[:9]))
        self.assertRaisesRegex(lionet.BadInput, "no column 'cost'", trained, "kSoftmaxLoss", table,
                               "cost")

    def test_a_module_gets_a_dataframe_and_its_labels_as_they_are(self):
        x = 4 * torch.randn(32, 2) + 9
        labels = torch.where(x[:, 0] > 9, 3, 1)
        table = pd.DataFrame({"b": x[:, 1], "other": "words", "a": x[:, 0], "kind": labels})
        module = nn.Linear(2, 5)
        job = lionet.Job.from_torch(module, table[["a", "b"]], updater=SGD)
        functional.cross_entropy(module(x), labels).backward()
        torch.optim.SGD(module.parameters(), 0.1).step()
        named = pd.Categorical.from_codes(labels, list("zyxwv"))
        for records, answers in [(table, "kind"), (table, named), (x, labels)]:
            job.set_data(records, answers).train(overwrite=True, **RUN)
            self.assert_state(job.state_dict(), module, 1e-4)
        self.assertRaisesRegex(lionet.BadInput, "column 'a'", job.set_data, table[["b"]], labels)
        self.assertRaisesRegex(lionet.BadInput, "'b' is of", job.set_data, table.assign(b="word"),
                               labels)

        # Another module of the same class has the same workspace.
        other = lionet.Job.from_torch(nn.Linear(2, 4, bias=False), x).set_data(x, labels)
        self.assertRaisesRegex(lionet.BadInput, "another net", other.train, resume=True, **RUN)
        self.assertRaisesRegex(lionet.BadInput, "another module", other.state_dict)

    def test_the_package_may_be_imported_before_pytorch(self):
        run = subprocess.run([sys.executable, "-B", "-c", "import lionet, torch"], text=True,
                             env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                             capture_output=True, check=False)
        self.assertEqual(run.returncode, 0, run.stderr)

    def test_the_guide_runs(self):
        names = {}
        run_guide("docs/pytorch.md", names)
        self.assertGreater(names["result"].test["accuracy"], 0.9)
        self.assertGreater((names["module"].eval()(names["x"]).argmax(1) == names["y"]).sum(), 900)

    def test_small_published_nets(self):
        import torch_models

        nets = {DEVICE: ["vit", "efficientnet"]}
        if has_device("opencl"):
            nets["opencl"] = ["vit"]
        for device, names in nets.items():
            for name in names:
                with self.subTest(f"{name} on {device}"):
                    lines, passed = torch_models.check(name, ["from_torch"], self.folder, LIONET,
                                                       device)
                    self.assertTrue(passed, lines)


if __name__ == "__main__":
    unittest.main()
