"""Each loss against PyTorch, on one worker and on three: its values, and the trained weights."""

import subprocess
import sys
import unittest

# It goes first, as it may start another Python.
from torch_twin import IGNORED, LINEAR, MASKS, PIXELWISE, RECORDS, STEPS, TwinTest, rows_of

# isort: split
import numpy as np
import torch
from harness import SOURCE_DIR
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

WEIGHTS = torch.tensor([0.5, 3, 1], dtype=torch.float64)
WEIGHTS_TEXT = "[0.5, 3, 1]"
FEATURES = 'path: "table.csv" column: ["a", "b"]'
CLASSES = FEATURES + ' standardize: false label_column: "label"'
PRICES = FEATURES + ' target_column: ["price", "size"] weight_column: "weight"'


def softmax_loss(settings=""):
    return f"type: kSoftmaxLoss softmaxloss_conf {{ {settings} }}"


def sigmoid_loss(settings=""):
    return f"type: kSigmoidLoss sigmoidloss_conf {{ {settings} }}"


def dice(p, t, counted, weights, smooth):
    overlap = ((2 * (p * t * counted).sum((2, 3)) + smooth)
               / (((p + t) * counted).sum((2, 3)) + smooth))
    return ((1 - overlap) * weights).sum(1).mean() / weights.sum()


class LossTest(TwinTest):
    def agrees(self, x, loss, tested=None, ways=(["--workers", 1], ["--workers", 3])):
        """`loss(scores, rows)` is PyTorch's. A test's loss is that of all records as one batch."""
        for options in ways:
            run = self.run_job(*options)
            with self.subTest(options):
                self.assert_trains_as(run, lambda fit, step: loss(fit(x[rows_of(step)]),
                                                                  rows_of(step)))
                scores = self.fit_of(run, STEPS)[0](x)
                whole = (tested or loss)(scores, torch.arange(RECORDS)).item()
                self.assertAlmostEqual(self.metrics(run, "test")[-1]["loss"], whole,
                                       delta=2e-5 * whole)
        return run


class Classes(LossTest):
    def setUp(self):
        super().setUp()
        self.x = torch.randn(RECORDS, 2)
        self.y = torch.multinomial(torch.tensor([5.0, 2, 3]), RECORDS, replacement=True)
        self.weight = torch.rand(RECORDS) * 3
        self.weight[4] = 0
        self.write(self.y)

    def write(self, labels):
        self.write_table(a=self.x[:, 0], b=self.x[:, 1], label=labels, weight=self.weight)

    def test_class_weights_with_smoothing_and_an_ignored_label(self):
        self.y[[0, 1, 2, 7, 15]] = 9  # All of one worker's first rows.
        self.write(self.y)
        self.write_job(CLASSES + " ignore_label: 9", LINEAR.format(3),
                       [softmax_loss(f"class_weight: {WEIGHTS_TEXT} label_smoothing: 0.2")])

        def loss(smoothing):
            return lambda scores, rows: functional.cross_entropy(
                scores, self.y[rows], WEIGHTS, ignore_index=9, label_smoothing=smoothing)

        run = self.agrees(self.x, loss(0.2), loss(0),
                          [["--workers", 1], ["--workers", 3], ["--micro-batch", 2]])
        right = self.fit_of(run, STEPS)[0](self.x).argmax(1) == self.y
        self.assertAlmostEqual(self.metrics(run, "test")[-1]["accuracy"],
                               right[self.y != 9].double().mean().item(), delta=1e-6)

    def test_sample_weights_with_balanced_classes(self):
        self.write_job(CLASSES + ' weight_column: "weight"', LINEAR.format(3),
                       [softmax_loss("balance_classes: true")])
        weights = self.weight.double() / self.y.bincount()[self.y]
        self.agrees(self.x, lambda scores, rows: (
            functional.cross_entropy(scores, self.y[rows], reduction="none") @ weights[rows]
            / weights[rows].sum()))

    def test_focal_loss(self):
        self.write_job(CLASSES, LINEAR.format(3), [softmax_loss("focal_gamma: 1.5")])

        def loss(scores, rows):
            plain = functional.cross_entropy(scores, self.y[rows], reduction="none")
            return ((1 - (-plain).exp()) ** 1.5 * plain).mean()

        self.agrees(self.x, loss)

    def test_sigmoid_weights(self):
        self.write_job(CLASSES, LINEAR.format(3), [
            sigmoid_loss(f"positive_weight: {WEIGHTS_TEXT} class_weight: [2, 1, 0.25]")])
        targets = functional.one_hot(self.y).double()
        self.agrees(self.x, lambda scores, rows: 3 * functional.binary_cross_entropy_with_logits(
            scores, targets[rows], torch.tensor([2, 1, 0.25]), pos_weight=WEIGHTS))

    def test_a_rare_class_balanced_or_by_the_focal_loss(self):
        rare = (self.y == 1).double()[:, None]
        self.write(rare[:, 0].long())
        self.write_job(CLASSES, LINEAR.format(1), [sigmoid_loss("balance_classes: true")])
        self.agrees(self.x, lambda scores, rows: functional.binary_cross_entropy_with_logits(
            scores, rare[rows], pos_weight=(1 - rare).sum() / rare.sum()))
        self.write_job(CLASSES, LINEAR.format(1),
                       [sigmoid_loss("focal_gamma: 2 focal_alpha: 0.25")])
        self.agrees(self.x, lambda scores, rows: sigmoid_focal_loss(scores, rare[rows], 0.25, 2,
                                                                    "mean"))

    def test_mistakes_are_named(self):
        for loss, *texts in [
            (softmax_loss("class_weight: [1, 2]"), "2 numbers", "3 scores", "in the order 0, 1, 2"),
            (softmax_loss("class_weight: [1, -2, 1]"), "class_weight must be at least 0"),
            (softmax_loss("class_weight: [0, 0, 0]"), "nothing to learn"),
            ("type: kDiceLoss", "needs masks"),
        ]:
            self.write_job(CLASSES, LINEAR.format(3), [loss])
            self.refuse(["train", "job.conf"], *texts)


class Numbers(LossTest):
    def test_each_fits_standardised_targets_and_answers_in_the_files_units(self):
        x = torch.randn(RECORDS, 2, dtype=torch.float64)
        y = torch.randn(RECORDS, 2, dtype=torch.float64) * torch.tensor([5e4, 0.1]) + 3e2
        weight = torch.rand(RECORDS, dtype=torch.float64)
        self.write_table(a=x[:, 0], b=x[:, 1], price=y[:, 0], size=y[:, 1], weight=weight)
        x, t = [(v - v.mean(0)) / v.std(0, correction=0) for v in [x, y]]
        for layer, function, settings in [("kL1Loss", functional.l1_loss, {}),
                                          ("kMSELoss", functional.mse_loss, {}),
                                          ("kHuberLoss", functional.huber_loss, {"delta": 0.7})]:
            with self.subTest(layer):
                self.write_job(PRICES, LINEAR.format(2),
                               [f"type: {layer} regressionloss_conf {{ delta: 0.7 }}"])
                run = self.agrees(x, lambda answers, rows, f=function, s=settings: (
                    f(answers, t[rows], reduction="none", **s).mean(1) @ weight[rows]
                    / weight[rows].sum()))
                self.succeed("predict", run, "--input", "table.csv", "--output", "answer.npy")
                answers = (torch.tensor(np.load(self.folder / "answer.npy")) - y.mean(0))
                self.assertLess((answers / y.std(0, correction=0)
                                 - self.fit_of(run, STEPS)[0](x)).abs().max(), 1e-5)


class Pixels(LossTest):
    def setUp(self):
        super().setUp()
        self.images = torch.randint(256, (RECORDS, 3, 5, 7))
        self.x = self.images / 255
        self.masks = torch.randint(3, (RECORDS, 5, 7))
        self.masks[torch.rand(RECORDS, 5, 7) < torch.rand(RECORDS, 1, 1)] = IGNORED
        self.masks[3] = IGNORED
        self.counted = (self.masks != IGNORED)[:, None]
        self.write_masks(self.images, self.masks)

    def test_cross_entropy_with_dice(self):
        self.write_job(MASKS, PIXELWISE.format(3),
                       [softmax_loss(f"class_weight: {WEIGHTS_TEXT}"),
                        "type: kDiceLoss diceloss_conf { class_weight: [0, 1, 2] }"])
        t = functional.one_hot(self.masks % IGNORED).permute(0, 3, 1, 2)
        run = self.agrees(self.x, lambda scores, rows: (
            functional.cross_entropy(scores, self.masks[rows], WEIGHTS, ignore_index=IGNORED)
            + dice(scores.softmax(1), t[rows], self.counted[rows], torch.tensor([0, 1, 2]), 1)))
        self.succeed("predict", run, "--input", "images", "--output", "answer.npy")
        self.assert_agree(np.load(self.folder / "answer.npy"),
                          self.fit_of(run, STEPS)[0](self.x).softmax(1).detach().numpy())

    def test_one_score_a_pixel(self):
        self.masks[self.masks == 2] = 1
        self.write_masks(self.images, self.masks)
        self.write_job(MASKS, PIXELWISE.format(1), [
            sigmoid_loss(), "type: kDiceLoss diceloss_conf { sigmoid: true smooth: 0.1 }"])
        t = (self.masks == 1).double()[:, None]
        self.agrees(self.x, lambda scores, rows: (
            functional.binary_cross_entropy_with_logits(scores[self.counted[rows]],
                                                        t[rows][self.counted[rows]])
            + dice(scores.sigmoid(), t[rows], self.counted[rows], torch.ones(1), 0.1)))

    def test_the_example_tells_its_shapes_apart(self):
        example = SOURCE_DIR / "examples/segmentation"
        subprocess.run([sys.executable, example / "make_data.py"], cwd=self.folder, check=True)
        self.job.write_text((example / "unet.conf").read_text())
        # Finding every shape, and guessing its class, would give 0.4.
        self.assertGreater(self.metrics(self.run_job(), "test")[-1]["iou"], 0.65)

    def test_scores_must_cover_the_mask(self):
        self.write_job(MASKS, LINEAR.format(3), [softmax_loss()])
        self.refuse(["train", "job.conf"], "masks of 'data' are 5x7", "'fit' gives 3")


if __name__ == "__main__":
    unittest.main()
