"""Early stopping, the best weights, and what the end of training reports."""

import json
import random
import signal
import unittest

from disturbed import FIVE_SHARDS, SEPARATE, DisturbedTest, kill, once
from harness import read_checkpoint

# So many weights for so few noisy rows soon overfit.
JOB = """\
train_steps: 400
updater { type: kAdam learning_rate { type: kFixed base_lr: 0.01 } }
neuralnet {
  INPUTS
  layer { name: "hidden" type: kInnerProduct innerproduct_conf { num_output: 32 } }
  layer { type: kTanh }
  layer { name: "scores" type: kInnerProduct }
  layer { name: "loss" type: kEuclideanLoss }
}
"""
PATIENCE = 3
STOPS = ["--set", f"validate_freq: 4 early_stopping {{ patience: {PATIENCE} }}"]


def table_input(path, phases="", settings=""):
    return (f'layer {{ name: "data" type: kInput {phases} store_conf {{ path: "{path}" '
            f'target_column: "y" batchsize: 10 {settings} }} }}\n')


class EarlyStopping(DisturbedTest):
    def setUp(self):
        super().setUp()
        draw = random.Random(0)
        for name, count in [("train", 40), ("val", 53), ("test", 31)]:
            rows = [[draw.gauss(0, 1) for _ in range(12)] for _ in range(count)]
            (self.folder / f"{name}.csv").write_text(
                "a,b,c,d,e,f,g,h,i,j,k,y\n"
                + "".join(",".join(map(str, [*row[:-1], 2 * row[0] + row[-1]])) + "\n"
                          for row in rows))
        self.job.write_text(JOB.replace("INPUTS", "".join(
            table_input(f"{name}.csv", f"include: k{name.title()}")
            for name in ["train", "val", "test"])))

    def curve(self, workspace, metric="loss"):
        return {line["step"]: line[metric] for line in self.metrics(workspace, "val")}

    def ending(self, workspace):
        """All that must not depend on what befell the run."""
        return (self.checkpoint_steps(workspace)[-1], self.checkpoint(workspace),
                read_checkpoint(self.folder / workspace / "checkpoint/best.safetensors"),
                self.metrics(workspace, "test")[-1])

    def test_it_stops_when_patience_is_spent_and_tests_the_best_weights(self):
        for metric, pick in {"loss": min, "mae": min, "r2": max}.items():
            with self.subTest(metric):
                said = self.succeed("train", "job.conf", "--workspace", metric, *STOPS,
                                    "--set", f'keep_best: "{metric}"' * (metric != "loss")).stderr
                curve = self.curve(metric, metric)
                best = pick(curve, key=curve.get)
                self.assertGreater(best, 0)
                self.assertEqual(list(curve), list(range(0, best + 4 * PATIENCE + 1, 4)))
                self.assertEqual(self.checkpoint_steps(metric), [max(curve)])
                self.assertIn(f"Stopped early at step {max(curve)}: {metric} has not", said)
                run = self.succeed("test", metric)
                self.assertEqual(self.metrics(metric, "test"), [json.loads(run.stdout)])
                self.assertEqual(self.metrics(metric, "test")[0]["step"], best)
                self.assertNotIn("also chose", run.stderr)

    def test_its_settings(self):
        # By default it validates after each epoch, which is 4 steps.
        self.train("large", "--set", "early_stopping { patience: 2 min_delta: 100 }")
        self.assertEqual(list(self.curve("large")), [0, 4, 8])
        self.train("reversed", *STOPS, "--set", "lower_is_better: false")
        self.assertEqual(self.metrics("reversed", "test")[0]["step"], 0)
        self.refuse(["train", "job.conf", *STOPS, "--set", "validate_freq: 0"], "validate_freq")
        self.refuse(["train", "job.conf", *STOPS, "--set", "validate_steps: 0"], "early_stopping")
        self.refuse(["train", "job.conf", "--set", 'keep_best: "rsme"'], "loss, rmse, mae, r2")

    def test_it_ends_alike_on_any_workers_and_after_any_crash_or_resume(self):
        self.train("one", *STOPS, *FIVE_SHARDS)
        expected = self.ending("one")
        stop = expected[0]
        self.train("three", *STOPS, *SEPARATE)
        self.assertEqual(self.ending("three"), expected)
        self.assertEqual(self.curve("three"), self.curve("one"))

        for place, step in [("evaluate", stop), ("save", stop), ("step", stop - 2)]:
            with self.subTest(place):
                self.disturb(place, [*STOPS, "--workers", 2, *FIVE_SHARDS], once(place, step, kill))
                self.assertEqual(self.ending(place), expected)

        # The checkpoint alone knows how much patience is left.
        self.disturb("resumed", [*STOPS, *FIVE_SHARDS, "--set", "checkpoint_freq: 3"],
                     once("step", stop - 2, lambda _: self.driver.kill()), status=-signal.SIGKILL)
        (self.folder / "resumed/metrics.jsonl").unlink()
        for _ in range(2):  # A job that has stopped stops again.
            self.train("resumed", *STOPS, "--resume", "--workers", 3)
            self.assertEqual(self.ending("resumed"), expected)
        self.train("resumed", *STOPS, "--resume", "--set", "early_stopping { patience: 4 }")
        self.assertGreater(self.ending("resumed")[0], stop)

    def test_groups_of_workers_stop_too(self):
        for name, cluster in {"downpour": "", "local": "local_sgd { steps: 3 }"}.items():
            with self.subTest(name):
                self.train(name, "--set", "validate_freq: 4 early_stopping { min_delta: 100 }",
                           "--set", f"cluster {{ nworker_groups: 2 {cluster} }}")
                self.assertEqual(list(self.curve(name)), list(range(0, 21, 4)))
                self.assertLess(self.checkpoint_steps(name)[-1], 400)

    def test_the_same_rows_give_one_result(self):
        self.job.write_text(JOB.replace("INPUTS", table_input("val.csv", settings="hold_out: 0.3")))
        self.train("plain", "--steps", 8, "--set", "validate_freq: 4 test_freq: 4")
        self.assertEqual(list(self.curve("plain")), [0, 4])
        self.assertEqual([line["step"] for line in self.metrics("plain", "test")], [8])

        said = self.succeed("train", "job.conf", "--workspace", "chosen", *STOPS).stderr
        self.assertEqual(self.metrics("chosen", "test"), [])
        self.assertIn("no separate test", said)
        self.assertIn("also chose the weights", self.succeed("test", "chosen").stderr)

    def test_a_run_reports_without_being_told_to(self):
        self.train("run")
        self.assertEqual([line["step"] for line in self.metrics("run", "train")],
                         [*range(0, 400, 20), 399])
        self.train("quiet", "--set", "disp_freq: 0")
        self.assertEqual([line["step"] for line in self.metrics("quiet", "train")], [399])


if __name__ == "__main__":
    unittest.main()
