"""The Python package, from the build folder, against the `lionet` command."""

import os
import re
import signal
import sys
import unittest
from pathlib import Path

from package import HERE, RUN, import_lionet, run_guide

# isort: split
from harness import JobTest, is_running, read_checkpoint, skip_script

if python := os.environ.pop("TEST_PYTHON", None):
    os.execv(python, [python, "-B", *sys.argv])
try:
    import numpy as np
except ImportError:
    skip_script("needs `pip install numpy`, or TEST_PYTHON naming a Python with it")

lionet = import_lionet()


def dense_job(inputs, outputs, loss):
    dense = {"name": "out", "type": "kInnerProduct", "srclayers": ["data"],
             "innerproduct_conf": {"num_output": outputs}}
    return lionet.Job.build(
        train_steps=300,
        updater={"type": "kSGD", "learning_rate": {"type": "kFixed", "base_lr": 0.1}},
        neuralnet={"layer": [*inputs, dense, loss]})


class PythonTest(JobTest):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        self.stripes = lionet.Job("job.conf", workspace="py")

    def arrays(self, name):
        images = np.fromfile(f"{name}-images", np.uint8, offset=16).reshape(-1, 1, 8, 8)
        return images, np.fromfile(f"{name}-labels", np.uint8, offset=8)

    def test_arrays_train_as_the_command_trains_files(self):
        expected = self.train("command", "--workers", 2, "--servers", 1)
        self.stripes.set_data(*self.arrays("train")).set_data(*self.arrays("test"), phase="test")
        images, labels = self.arrays("test")
        for file in self.folder.glob("t*-*"):
            file.unlink()
        seen = []
        result = self.stripes.train(workers=2, servers=1, on_metrics=seen.append, **RUN)
        self.assertEqual((result.step, read_checkpoint(result.checkpoint)), (12, expected))
        self.assertEqual([{"phase": one.phase, "step": one.step, "samples": one.samples,
                           **one.values} for one in seen],
                         self.metrics("py", "train") + self.metrics("py", "test"))
        self.assertEqual(result.test, seen[-1])
        self.assertAlmostEqual(self.stripes.test(**RUN)["loss"], result.test["loss"], places=5)

        model = self.stripes.predictor(**HERE)
        self.assertEqual((model.input_shape, model.output_shape), ((1, 8, 8), (3,)))
        probabilities = model.predict(images)
        self.assertAlmostEqual(-np.log(probabilities[range(37), labels]).mean(),
                               result.test["loss"], places=5)
        np.save("new.npy", images)
        self.succeed("predict", *self.stripes.arguments(), "--input", "new.npy",
                     "--output", "p.npy")
        np.testing.assert_array_equal(probabilities, np.load("p.npy"))
        self.assertEqual(len(model.predict_file("new.npy")[1]), 37)
        self.assertEqual(self.stripes.predictor("conv", **HERE).predict(images[:2]).shape,
                         (2, 5, 6, 6))

    def test_a_built_job_fits_a_line(self):
        x = np.random.default_rng(0).normal(size=(64, 2))
        inputs = [{"name": name, "type": "kInput", "store_conf": {"path": array, "batchsize": [16]}}
                  for name, array in [("data", x), ("target", x @ [[2], [-3]] + 1)]]
        job = dense_job(inputs, 1, {"type": "kEuclideanLoss", "srclayers": ["out", "target"]})
        job.train(**RUN)
        np.testing.assert_allclose(job.predictor(**HERE).predict([[0, 0], [1, 1]]), [[1], [0]],
                                   atol=1e-3)

    def test_labels_that_are_floats_are_targets_and_whole_ones_also_classes(self):
        x = np.random.default_rng(0).normal(size=(64, 2))
        data = {"name": "data", "type": "kInput", "store_conf": {"batchsize": [16]}}

        def answer(outputs, loss, labels):
            job = dense_job([data], outputs, {"type": loss}).set_data(x, labels)
            job.train(overwrite=True, **RUN)
            return job.predictor(**HERE).predict([[2, 1]])[0]

        np.testing.assert_allclose(answer(1, "kEuclideanLoss", x[:, 0] + 5), [7], atol=1e-3)
        np.testing.assert_allclose(answer(2, "kEuclideanLoss", -x), [-2, -1], atol=1e-3)
        self.assertGreater(answer(2, "kSoftmaxLoss", 1.0 * (x[:, 0] > 0))[1], 0.9)
        for loss, labels, text in [("kSoftmaxLoss", x[:, 0], "whole numbers"),
                                   ("kEuclideanLoss", x[:, 0] * np.nan, "record 1 holds a NaN"),
                                   ("kEuclideanLoss", x[:9, 0], "9 labels")]:
            self.assertRaisesRegex(lionet.BadInput, text, answer, 1, loss, labels)

    def test_several_inputs_go_by_name_and_targets_keep_their_units(self):
        a, b = np.random.default_rng(0).normal(size=(2, 64, 1))
        stores = {"y": {"path": 2 * a - 3 * b + 5000, "mean_value": 5000, "std_value": 2},
                  "a": {"path": a}, "b": {"path": b}}
        layers = [{"name": name, "type": "kInput", "store_conf": {"batchsize": [16], **store}}
                  for name, store in stores.items()]
        layers.append({"name": "data", "type": "kConcate", "srclayers": ["a", "b"],
                       "concate_conf": {"concate_dim": 1}})
        job = dense_job(layers, 1, {"type": "kEuclideanLoss", "srclayers": ["out", "y"]})
        job.train(**RUN)
        model = job.predictor(**HERE)
        self.assertEqual(model.input_shapes, {"a": (1,), "b": (1,)})
        answers = model.predict({"b": [[0], [1]], "a": [[1], [0]]})
        self.assertEqual(answers.dtype, np.float64)
        np.testing.assert_allclose(answers, [[5002], [4997]], atol=1e-2)
        self.assertRaisesRegex(lionet.BadInput, "'b'", model.predict, {"a": [[1]]})

    def test_the_guide_runs(self):
        names = {}
        run_guide("docs/python.md", names)
        self.assertGreater(names["result"].test["accuracy"], 0.9)

    def test_parameters_are_read_and_set(self):
        first = self.stripes.parameters()
        self.assertEqual(first["conv.weight"].shape, (5, 1, 3, 3))
        start = self.train("command", "--steps", 0)
        self.assertEqual({name: list(value.flat) for name, value in first.items()},
                         {name: list(start[name]) for name in start if "state/" not in name})

        self.stripes.set_parameters({"scores.weight": 0 * first["scores.weight"]})
        self.stripes.set_parameters({"scores.bias": np.log([1, 2, 5])})
        np.testing.assert_allclose(self.stripes.predictor(**HERE).predict(np.ones((1, 1, 8, 8))),
                                   [[1 / 8, 2 / 8, 5 / 8]], rtol=1e-6)
        self.stripes.train(steps=1, **RUN)
        moved = abs(self.stripes.parameters()["scores.bias"] - np.log([1, 2, 5])).max()
        self.assertTrue(0 < moved < 0.05, moved)

        for values, text in [({"scores.bais": [0] * 3}, "scores.bias"),
                             ({"scores.bias": [0] * 4}, "is 3, but"),
                             ({"scores.bias": [np.nan] * 3}, "NaN")]:
            self.assertRaisesRegex(lionet.BadInput, text, self.stripes.set_parameters, values)

    def test_resuming_from_set_parameters_keeps_the_step_and_the_updater(self):
        self.stripes.train(steps=5, **RUN)
        self.stripes.set_parameters(self.stripes.parameters()).train(resume=True, **RUN)
        self.assertEqual(self.checkpoint("py"), self.train("command"))
        self.stripes.set_parameters({"scores.bias": [9, 9, 9]}).train(resume=True, steps=13, **RUN)
        np.testing.assert_allclose(self.stripes.parameters()["scores.bias"], 9, atol=0.05)

    def test_errors_are_exceptions(self):
        self.assertRaisesRegex(lionet.BadInput, "absent.conf", lionet.Job("absent.conf").train)
        self.assertRaisesRegex(lionet.BadInput, "train_stepz", self.stripes.set, train_stepz=1)
        self.assertRaisesRegex(lionet.BadInput, "no weights", self.stripes.predictor)
        self.assertRaisesRegex(TypeError, "wrokers", self.stripes.train, wrokers=2)
        self.stripes.train(steps=1, **RUN)
        self.assertRaisesRegex(lionet.BadInput, "resume", self.stripes.train, **RUN)
        self.assertRaisesRegex(lionet.BadInput, "each record is 5",
                               self.stripes.predictor(**HERE).predict, np.ones((2, 5)))
        self.stripes.set("updater { learning_rate { base_lr: 1e30 } }")
        self.assertRaisesRegex(lionet.RunFailed, "diverged", self.stripes.train,
                               overwrite=True, **RUN)

    def test_whatever_stops_training_leaves_a_checkpoint_and_no_process(self):
        def stop(_):
            raise lionet.StopTraining

        def press_ctrl_c(_):
            if not pressed:
                pressed.append(os.kill(os.getpid(), signal.SIGINT))

        pressed = []
        self.addCleanup(signal.signal, signal.SIGINT,
                        signal.signal(signal.SIGINT, signal.default_int_handler))
        endless = {"steps": 10**9, "resume": True, "workers": 2, **RUN}
        self.assertEqual([self.stripes.train(on_metrics=stop, **endless).step],
                         self.checkpoint_steps("py")[-1:])
        for callback, raised in [(lambda _: 1 / 0, ZeroDivisionError),
                                 (press_ctrl_c, KeyboardInterrupt),
                                 (lambda _: self.stripes.test(**RUN), lionet.RunFailed)]:
            before = self.checkpoint_steps("py")[-1]
            self.assertRaises(raised, self.stripes.train, on_metrics=callback, **endless)
            self.assertGreater(self.checkpoint_steps("py")[-1], before)
            pids = re.findall(r'"pid": (\d+)', Path("py/processes.json").read_text())
            self.assertEqual([pid for pid in pids if is_running(pid)], [str(os.getpid())])


if __name__ == "__main__":
    unittest.main()
