"""A job of one inner product or convolution, "fit", and the same steps in PyTorch."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "test/formats"))

from peers import PeerTest, need

need(["torch", "torchvision"], "LIONET_TORCH_PYTHON", "run tool/test.sh")

import numpy as np  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402
from torch.nn import functional  # noqa: E402

torch.set_num_threads(1)

# Three workers get 3, 3 and 4 rows of a batch, the last step starts a second epoch, and the test
# ends with a part of a batch.
RECORDS, BATCH, STEPS, RATE = 23, 10, 3, 0.25
LINEAR = "type: kInnerProduct innerproduct_conf {{ num_output: {} }}"
PIXELWISE = "type: kConvolution convolution_conf {{ num_filters: {} kernel: 1 }}"
MASKS = 'path: "images" mask_path: "masks" std_value: 255'
IGNORED = 255


def rows_of(step):
    return (step * BATCH + torch.arange(BATCH)) % RECORDS


class TwinTest(PeerTest):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        self.runs = 0

    def write_job(self, store, fit, losses, augment="", more=""):
        """`losses` are the settings of each loss. Training and the test read the same records."""
        inputs = "".join(
            f'layer {{ name: "data" type: kInput include: {phase} store_conf {{ {store} '
            f"batchsize: {BATCH} shuffle: false }} augment_conf {{ {augment} }} }}\n"
            for phase in ["kTrain", "kTest"])
        ends = "".join(f'layer {{ srclayers: ["fit", "data"] {loss} }}\n' for loss in losses)
        self.job.write_text(
            f"train_steps: {STEPS} disp_freq: 1 checkpoint_freq: {STEPS} deterministic: true\n"
            "allow: kTestOnTraining\n"
            f"updater {{ type: kSGD learning_rate {{ type: kFixed base_lr: {RATE} }} }}\n"
            f'neuralnet {{\n{inputs}layer {{ name: "fit" srclayers: "data" {fit} }}\n'
            f"{ends}{more}}}")

    def write_table(self, **columns):
        cells = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        lines = [",".join(columns), *(",".join(map(str, row)) for row in cells)]
        (self.folder / "table.csv").write_text("\n".join(lines) + "\n")

    def write_masks(self, images, masks):
        """[RECORDS, 3, H, W] and [RECORDS, H, W], of bytes."""
        for folder, pictures in [("images", images.permute(0, 2, 3, 1)), ("masks", masks)]:
            (self.folder / folder).mkdir(exist_ok=True)
            for index, picture in enumerate(pictures):
                path = self.folder / folder / f"{index:02}.png"
                Image.fromarray(picture.byte().numpy()).save(path)

    def run_job(self, *options):
        """Returns the workspace."""
        self.runs += 1
        self.train(f"run{self.runs}", *options)
        return f"run{self.runs}"

    def fit_of(self, workspace, step):
        """The layer as a function, and its parameters."""
        saved = self.checkpoint(workspace, step)
        bias = torch.tensor(saved["fit.bias"], requires_grad=True, dtype=torch.float64)
        weight = torch.tensor(saved["fit.weight"], dtype=torch.float64).view(len(bias), -1)
        weight.requires_grad_()

        def fit(x):
            if x.dim() == 4 and x.shape[1] == weight.shape[1]:
                return functional.conv2d(x.double(), weight[..., None, None], bias)
            return functional.linear(x.double().flatten(1), weight, bias)

        return fit, [weight, bias]

    def assert_trains_as(self, workspace, loss_at):
        """`loss_at(fit, step)` gives each step's loss, and its steps end at the job's weights."""
        fit, parameters = self.fit_of(workspace, 0)
        start = [parameter.detach().clone() for parameter in parameters]
        optimizer = torch.optim.SGD(parameters, RATE)
        reports = self.metrics(workspace, "train")
        self.assertEqual(len(reports), STEPS)
        for step, report in enumerate(reports):
            loss = loss_at(fit, step)
            self.assertAlmostEqual(report["loss"], loss.item(), delta=2e-5 * loss.item())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        for first, theirs, ours in zip(start, parameters, self.fit_of(workspace, STEPS)[1],
                                       strict=True):
            self.assertGreater((theirs - first).abs().max(), 1e-3)
            self.assertLess((theirs - ours).abs().max(), 2e-6)
