"""A NaN or an infinity stops the job at its step, names its layer, and reaches no checkpoint."""

import math
import unittest

from harness import JobTest

# y = second(first(x)), on batches of 4 of 40 rows: row 29 is in step 7.
JOB = """\
name: "line"
train_steps: 5000
checkpoint_freq: 5
updater {{ type: kSGD learning_rate {{ type: kFixed base_lr: {rate} }} }}
neuralnet {{
  layer {{ name: "x" type: kCSVInput
          store_conf {{ path: "x.csv" has_label: false shape: 1 batchsize: 4 }} }}
  layer {{ name: "y" type: kCSVInput
          store_conf {{ path: "y.csv" has_label: false shape: 1 batchsize: 4 }} }}
  layer {{ name: "first" type: kInnerProduct srclayers: "x"
          innerproduct_conf {{ num_output: 2 bias_term: false }}
          param {{ name: "w1" init {{ type: kConstant value: {first} }} }} }}
  layer {{ name: "second" type: kInnerProduct innerproduct_conf {{ num_output: 1 bias_term: false }}
          param {{ name: "w2" init {{ type: kConstant value: {second} }} }} }}
  layer {{ name: "loss" type: kEuclideanLoss srclayers: ["second", "y"] }}
}}
"""
TOPOLOGIES = {
    "lone": [],
    "hosted": ["--workers", 2],
    "separate": ["--workers", 2, "--servers", 2, "--set", "updater { clip_norm: 100 }"],
    "split": ["--workers", 2, "--set", "neuralnet { partition_dim: 1 }"],
}


class Divergence(JobTest):
    def write_line(self, xs, ys, first, second=1, rate=0):
        self.job.write_text(JOB.format(first=first, second=second, rate=rate))
        for name, values in [("x", xs), ("y", ys)]:
            (self.folder / f"{name}.csv").write_text("".join(f"{value}\n" for value in values))

    def expect(self, x, y, first, second, where, on_all_workers=True):
        self.write_line([1] * 29 + [x] + [1] * 10, [1] * 29 + [y] + [1] * 10, first, second)
        for name, options in TOPOLOGIES.items():
            with self.subTest(name):
                self.refuse(["train", "job.conf", "--workspace", name, *options],
                            f"{where} is NaN or infinite at step 7;", status=1)
                # A worker that has its own features and sees nothing amiss may update them.
                exact = on_all_workers or name != "split"
                self.assertIn(self.checkpoint_steps(name),
                              [[0, 5, 7]] if exact else [[0, 5], [0, 5, 7]])

    def test_an_output_that_overflows(self):
        self.expect(1e30, 1, 1, 1e9, "the output of layer 'second'")

    def test_an_infinite_loss_with_finite_gradients(self):
        self.expect(1, 3e19, 1e-9, 1e-9, "the output of layer 'loss'", on_all_workers=False)

    def test_a_gradient_that_overflows_under_a_finite_loss(self):
        self.expect(1e30, 1e10, 1e-30, 1, "the gradient of layer 'first'")

    def test_a_singular_matrix(self):
        self.job.write_text(JOB.format(first=1, second=1, rate=0).replace(
            'layer { name: "second"', """
            layer { name: "a" type: kCSVInput
                    store_conf { path: "a.csv" has_label: false shape: [2, 2] batchsize: 4 } }
            layer { name: "system" type: kSolve srclayers: ["a", "first"] }
            layer { name: "second" """))
        for name, row, odd in [("x", "1", "1"), ("y", "1", "1"), ("a", "0,2,1,3", "1,3,0.1,0.3")]:
            (self.folder / f"{name}.csv").write_text("\n".join([row] * 29 + [odd] + [row] * 10))
        self.refuse(["train", "job.conf"],
                    "the output of layer 'system' is NaN or infinite at step 7;", status=1)

    def test_a_wild_rate_reaches_no_checkpoint(self):
        wild = "updater { type: kSGD weight_decay: 1 learning_rate { base_lr: 1e20 } } disp_freq: 0"
        for workers in (1, 2):
            run = ["train", "job.conf", "--workers", workers, "--set", wild]
            for name, schedule in [(f"end{workers}", 0), (f"each{workers}", 1)]:
                self.refuse([*run, "--set", f"checkpoint_freq: {schedule}", "--workspace", name],
                            "diverged", status=1)
                for step in self.checkpoint_steps(name):
                    for values in self.checkpoint(name, step).values():
                        self.assertTrue(all(map(math.isfinite, values)))

    def test_huge_and_tiny_gradients_are_summed_in_float32(self):
        # Each of 4 workers sends -y / 4 for w1, as bfloat16. Only a sum in float32 keeps the last.
        for ys in ([245760] * 4, [2**-25] * 4, [2**18, 0, 0, 4]):
            self.write_line([1] * 4, ys, first=0, rate=1)
            state = self.train("run", "--overwrite", "--steps", 1, "--workers", 4, "--servers", 1,
                               "--set", "cluster { wire_format: kWireBfloat16 }")
            exact = self.train("exact", "--overwrite", "--steps", 1)
            self.assertNotEqual(exact["w1"][0], 0)
            self.assertEqual(state["w1"], exact["w1"])


if __name__ == "__main__":
    unittest.main()
