"""Each metric is scikit-learn's, on one worker and on three, whatever the batch."""

import json
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "formats"))

from peers import need

need(["sklearn", "PIL"], "LIONET_TORCH_PYTHON", "pip install scikit-learn pillow")

import numpy as np  # noqa: E402
from harness import JobTest, has_device  # noqa: E402
from PIL import Image  # noqa: E402
from sklearn import metrics as sk  # noqa: E402

SAMPLES = 101  # A prime, so that every last batch is padded.
UPDATER = "train_steps: 12 updater { type: kAdam learning_rate { type: kFixed base_lr: 0.03 } }\n"
ARRAYS = 'path: "x.npy" label_path: "y.npy"'
MACRO = {"average": "macro", "zero_division": 0}


def scores_layer(width, name="scores"):
    return (f'layer {{ name: "{name}" type: kInnerProduct srclayers: "data" '
            f"innerproduct_conf {{ num_output: {width} }} }}\n")


def loss_layer(kind, scores="scores", answers="data", more=""):
    return (f'layer {{ name: "{kind}" type: {kind} srclayers: ["{scores}", "{answers}"] '
            f"{more} }}\n")


class Metrics(JobTest):
    def setUp(self):
        super().setUp()
        self.random = np.random.default_rng(0)
        self.x = self.random.normal(size=(SAMPLES, 6)).astype(np.float32)
        self.x[-20:] = self.x[:20]  # Their scores tie.
        self.noisy = self.x + self.random.normal(size=self.x.shape)

    def save(self, **arrays):
        for name, values in arrays.items():
            np.save(self.folder / f"{name}.npy", values)

    def fit(self, layers, store=ARRAYS, **others):
        """Trains on the data that it then tests, which each input reads."""
        inputs = [f'layer {{ name: "{name}" type: kInput include: {phase} '
                  f"store_conf {{ {settings} batchsize: 7 }} }}\n"
                  for name, settings in {"data": store, **others}.items()
                  for phase in ["kTrain", "kTest"]]
        self.job.write_text(f'name: "run" {UPDATER}neuralnet {{\n{"".join(inputs)}{layers}}}')
        self.succeed("train", "job.conf")

    def answers(self, *options, given="x.npy"):
        self.succeed("predict", "job.conf", "--input", given, "--output", "out.npy", *options)
        return np.load(self.folder / "out.npy").astype(np.float64)

    def scores(self):
        return self.answers("--layer", "scores")

    def result(self, *options):
        return json.loads(self.succeed("test", "job.conf", "--details", *options).stdout)

    def assert_figures(self, found, expected, tolerance=1e-6):
        self.assertEqual(set(found) - {"phase", "step", "samples", "loss", "details"},
                         set(expected) - {"loss"})
        for name, figure in expected.items():
            self.assertAlmostEqual(found[name], figure, delta=tolerance * max(1, abs(figure)),
                                   msg=name)

    def check(self, expected, tolerance=1e-6):
        """Returns the details."""
        one = self.result()
        self.assert_figures(one, expected, tolerance)
        self.assertEqual(self.result("--workers", 3), one)
        self.assert_figures(self.result("--workers", 3, "--micro-batch", 3), expected, tolerance)
        details = one.pop("details")
        self.assertEqual(self.metrics("run", "test"), [one])
        return details

    def assert_classes(self, found, truth, predicted):
        columns = sk.precision_recall_fscore_support(truth, predicted, zero_division=0)
        for name, column in zip(["precision", "recall", "f1", "support"], columns, strict=True):
            np.testing.assert_allclose([entry[name] for entry in found["classes"]], column,
                                       rtol=1e-12)

    def assert_confusion(self, found, truth, predicted):
        self.assert_classes(found, truth, predicted)
        labels = [entry["label"] for entry in found["classes"]]
        matrix = sk.confusion_matrix(truth, predicted)
        self.assertEqual(found["confusion"], [[labels[i], labels[j], matrix[i, j]]
                                              for i, j in np.argwhere(matrix)])

    @staticmethod
    def of_classes(truth, predicted):
        return {"accuracy": sk.accuracy_score(truth, predicted),
                "f1": sk.f1_score(truth, predicted, **MACRO)}

    @staticmethod
    def of_numbers(truth, predicted):
        return {"rmse": sk.root_mean_squared_error(truth, predicted),
                "mae": sk.mean_absolute_error(truth, predicted),
                "r2": sk.r2_score(truth, predicted)}

    def test_two_classes(self):
        y = (self.noisy[:, 0] > 1).astype(np.int32)
        self.save(x=self.x, y=y)
        self.fit(scores_layer(2) + loss_layer("kSoftmaxLoss"))
        margin = np.diff(self.scores())[:, 0]
        expected = {**self.of_classes(y, margin > 0), "auc": sk.roc_auc_score(y, margin),
                    "loss": sk.log_loss(y, 1 / (1 + np.exp(-margin)))}
        self.assert_confusion(self.check(expected)["kSoftmaxLoss"], y, margin > 0)
        self.assert_figures(self.result("--batch", 200), expected)
        self.assert_figures(self.result("--workers", 3, "--set", "neuralnet { partition_dim: 1 }"),
                            expected)
        for device in filter(has_device, ["opencl", "cuda"]):
            self.assert_figures(self.result("--device", device), expected, 1e-5)

        # One class alone has no auc.
        self.save(none=np.zeros_like(y))
        self.assertNotIn("auc", self.result("--input", "x.npy", "--labels", "none.npy"))

    def test_two_classes_by_one_score_however_sure_it_is(self):
        y = (self.noisy[:, 0] > 1).astype(np.int32)
        self.save(x=self.x * 300, y=y)
        self.fit(scores_layer(1) + loss_layer("kSigmoidLoss"))
        score = self.scores()[:, 0]
        self.assertGreater(np.sum(score > 20), 2)  # Their probabilities all round to 1.
        self.check({**self.of_classes(y, score > 0), "auc": sk.roc_auc_score(y, score)})

    def test_a_test_net_with_only_an_accuracy_layer_as_caffes_have(self):
        y = self.noisy[:, :4].argmax(1).astype(np.int32)
        self.save(x=self.x, y=y)
        self.fit(scores_layer(5) + loss_layer("kSoftmaxLoss", more="include: kTrain")
                 + 'layer { name: "p" type: kSoftmax srclayers: "scores" include: kTest }\n'
                 + loss_layer("kAccuracy", "p", more="include: kTest"))
        predicted = self.scores().argmax(1)
        self.assert_confusion(self.check(self.of_classes(y, predicted))["kAccuracy"], y, predicted)

    def test_fifty_thousand_classes_list_only_those_that_occur(self):
        y = self.random.choice(self.random.choice(50000, 40), SAMPLES).astype(np.int32)
        self.save(x=self.x, y=y)
        self.fit(scores_layer(50000) + loss_layer("kSoftmaxLoss"))
        predicted = self.scores().argmax(1)
        run = self.succeed("test", "job.conf", "--details", "--workers", 3)
        found = json.loads(run.stdout)
        self.assert_figures(found, self.of_classes(y, predicted))
        self.assert_confusion(found["details"]["kSoftmaxLoss"], y, predicted)
        self.assertIn("The commonest confusions", run.stderr)
        self.assertLess(len(run.stderr.splitlines()), 40)

    def test_several_labels(self):
        y = (self.noisy[:, :4] > 0.5).astype(np.float32)
        self.save(x=self.x, y=y)
        self.fit(scores_layer(4) + loss_layer("kSigmoidLoss"), f"{ARRAYS} target_size: 4")
        scores = self.scores()
        details = self.check({"accuracy": 1 - sk.hamming_loss(y, scores > 0),
                              "f1": sk.f1_score(y, scores > 0, **MACRO),
                              "auc": sk.roc_auc_score(y, scores)})["kSigmoidLoss"]
        self.assert_classes(details, y, scores > 0)
        np.testing.assert_allclose([entry["auc"] for entry in details["classes"]],
                                   sk.roc_auc_score(y, scores, average=None), rtol=1e-12)

        # Soft targets are neither right nor wrong.
        self.save(soft=y * 0.9)
        self.assertNotIn("f1", self.result("--input", "x.npy", "--labels", "soft.npy"))

    def test_numbers_are_in_the_files_units(self):
        y = self.noisy[:, :2] * [3e4, 1e-3] + [5e5, 100]
        np.savetxt(self.folder / "table.csv", np.hstack([self.x, y]), delimiter=",", comments="",
                   header="a,b,c,d,e,f,price,height")
        self.fit(scores_layer(2) + loss_layer("kEuclideanLoss"),
                 'path: "table.csv" target_column: ["price", "height"]')
        predicted = self.answers(given="table.csv")
        targets = self.check(self.of_numbers(y, predicted))["kEuclideanLoss"]["targets"]
        self.assertEqual([target.pop("name") for target in targets], ["price", "height"])
        for column, target in enumerate(targets):
            for name, figure in self.of_numbers(y[:, column], predicted[:, column]).items():
                self.assertAlmostEqual(target[name] / figure, 1, delta=1e-5)

    def test_targets_that_lie_far_from_0_or_never_vary(self):
        y = np.stack([1e6 + self.noisy[:, 0], np.full(SAMPLES, 0.1)], 1).astype(np.float32)
        self.save(x=self.x, y=y)
        self.fit(scores_layer(2) + loss_layer("kEuclideanLoss"),
                 f"{ARRAYS} target_size: 2 standardize: false")
        expected = self.of_numbers(y.astype(np.float64), self.scores())
        expected["r2"] = sk.r2_score(y[:, 0].astype(np.float64), self.scores()[:, 0]) / 2
        self.check(expected)

    def test_of_several_losses_the_last_gives_the_bare_names(self):
        y, z = (self.noisy[:, first:first + 3].argmax(1).astype(np.int32) for first in [0, 3])
        self.save(x=self.x, y=y, z=z, t=self.noisy[:, :1].astype(np.float32))
        self.fit(scores_layer(3, "first") + loss_layer("kSigmoidLoss", "first", "other")
                 + scores_layer(1, "fit") + loss_layer("kEuclideanLoss", "fit", "target")
                 + scores_layer(3) + loss_layer("kSoftmaxLoss"),
                 other='path: "t.npy" label_path: "z.npy"', target='path: "t.npy"')
        first = self.of_classes(z, self.answers("--layer", "first").argmax(1))
        self.check({**self.of_classes(y, self.scores().argmax(1)),
                    **self.of_numbers(self.noisy[:, :1], self.answers("--layer", "fit")),
                    **{f"{name}/kSigmoidLoss": figure for name, figure in first.items()}})

    def test_perplexity(self):
        tokens = self.random.integers(0, 5, (SAMPLES, 4)).astype(np.uint16)
        self.save(text=tokens.ravel())
        self.job.write_text(f"""name: "run" {UPDATER} test_steps: 5 neuralnet {{
          layer {{ name: "data" type: kText
                   store_conf {{ path: "text.npy" shape: 4 batchsize: 5 shuffle: false }} }}
          layer {{ name: "table" type: kEmbedding
                   embedding_conf {{ vocab_size: 5 feature_dim: 5 }} param {{ name: "w" }} }}
          {loss_layer("kSoftmaxLoss", "table")} }}""")
        weights = np.exp(np.reshape(self.train("run")["w"], (5, 5)).astype(np.float64))
        text = tokens.ravel()[:101]
        p = (weights / weights.sum(1, keepdims=True))[text[:-1]]
        self.check({"accuracy": sk.accuracy_score(text[1:], p.argmax(1)),
                    "perplexity": np.exp(sk.log_loss(text[1:], p))})

    def test_weights_count_only_in_the_loss_unless_they_are_0(self):
        y = (self.noisy[:, 0] > 0.5).astype(int)
        weights = self.random.choice([0, 0.3, 1, 7], SAMPLES)
        np.savetxt(self.folder / "table.csv", np.column_stack([self.x, y, weights]), "%.8g", ",",
                   header="a,b,c,d,e,f,y,w", comments="")
        self.fit(scores_layer(2) + loss_layer("kSoftmaxLoss"),
                 'path: "table.csv" label_column: "y" weight_column: "w"')
        margin = np.diff(self.answers("--layer", "scores", given="table.csv"))[:, 0]
        kept = weights > 0
        self.check({**self.of_classes(y[kept], margin[kept] > 0),
                    "auc": sk.roc_auc_score(y[kept], margin[kept]),
                    "loss": sk.log_loss(y, 1 / (1 + np.exp(-margin)), sample_weight=weights)})

    def test_all_right_is_exactly_1_whatever_is_ignored(self):
        y = self.random.choice([0, 1, 9], SAMPLES).astype(np.int32)
        self.save(x=self.x, y=y)
        self.fit(scores_layer(2) + loss_layer("kSoftmaxLoss", more="softmaxloss_conf { topk: 2 }"),
                 f"{ARRAYS} ignore_label: 9")
        lines = self.metrics("run", "train") + self.metrics("run", "test")
        self.assertEqual({line["accuracy"] for line in lines}, {1})

    def test_pixels_of_which_some_are_ignored(self):
        x = self.random.integers(0, 256, (23, 3, 4, 5), np.uint8)
        y = (x + self.random.normal(0, 60, x.shape)).argmax(1).astype(np.uint8)
        y[self.random.random(y.shape) < np.linspace(0, 0.9, 23)[:, None, None]] = 255
        for folder, images in {"images": x.transpose(0, 2, 3, 1), "masks": y}.items():
            (self.folder / folder).mkdir()
            for index, image in enumerate(images):
                Image.fromarray(image).save(self.folder / f"{folder}/{index:02}.png")
        self.fit('layer { name: "scores" type: kConvolution srclayers: "data" '
                 "convolution_conf { num_filters: 3 kernel: 1 } }\n"
                 + loss_layer("kSoftmaxLoss") + loss_layer("kDiceLoss"),
                 'path: "images" mask_path: "masks" mean_value: 128 std_value: 64')
        scores = self.answers("--layer", "scores", given="images").reshape(x.shape)
        truth, predicted = y[y != 255], scores.argmax(1)[y != 255]
        details = self.check({**self.of_classes(truth, predicted),
                              "iou": sk.jaccard_score(truth, predicted, **MACRO)})
        self.assertEqual(list(details), ["kSoftmaxLoss"])
        self.assert_confusion(details["kSoftmaxLoss"], truth, predicted)

    def test_a_mask_of_numbers_has_its_iou(self):
        x = self.random.normal(size=(23, 2, 4, 5)).astype(np.float32)
        y = (x[:, 0] + self.random.normal(size=(23, 4, 5)) > 0.5).astype(np.float32)
        self.save(x=x, y=y.reshape(23, -1))
        self.fit('layer { name: "scores" type: kConvolution srclayers: "data" '
                 "convolution_conf { num_filters: 1 kernel: 1 } }\n" + loss_layer("kSigmoidLoss"),
                 f"{ARRAYS} target_size: 20")
        truth, predicted = y.ravel(), self.scores().ravel() > 0
        self.check({**self.of_classes(truth, predicted),
                    "iou": sk.jaccard_score(truth, predicted, **MACRO)})


if __name__ == "__main__":
    unittest.main()
