"""Muon and the moving average on every topology, and in every command that uses a model."""

import json
import unittest

from harness import JobTest, has_device, largest_difference, read_checkpoint

MUON = ["--set", "updater { type: kMuon clip_norm: 1 learning_rate { base_lr: 0.02 } }"]
AVERAGE = ["--set", "updater { moving_average { decay: 0.6 } }"]
SHARDED = ["--set", "cluster { shard_parameters: true }"]
HEAD = """  layer { name: "scores" type: kInnerProduct srclayers: "drop" """


def weights(checkpoint):
    return {name: values for name, values in checkpoint.items() if not name.startswith("state/")}


def unaveraged(checkpoint):
    return {name: checkpoint[f"state/{name}/unaveraged"] for name in weights(checkpoint)}


def blend(average, decay, now):
    return {name: [decay * a + (1 - decay) * b for a, b in zip(average[name], values, strict=True)]
            for name, values in weights(now).items()}


def figures(lines):
    return [(line["step"], round(line["loss"], 6)) for line in lines]


class Muon(JobTest):
    def add_hidden_layer(self, width):
        self.edit_job(HEAD, f"""  layer {{ name: "hidden" type: kInnerProduct srclayers: "drop"
                                           innerproduct_conf {{ num_output: {width} }} }}
                                  {HEAD.replace('"drop"', '"hidden"')}""")

    def test_the_bits_are_those_of_one_worker(self):
        self.add_hidden_layer(12_000)  # More than one frame holds.
        options = [*MUON, *AVERAGE, "--steps", 3, "--set", "cluster { batch_shards: 3 }"]
        alone = self.train("alone", *options)
        self.assertEqual(self.train("three", *options, "--workers", 3), alone)
        self.assertEqual(self.train("served", *options, "--workers", 2, "--servers", 2), alone)
        self.assertEqual(self.train("sharded", *options, "--workers", 3, *SHARDED), alone)
        options += ["--precision", "bf16"]
        self.assertEqual(self.train("served-bf16", *options, "--workers", 2, "--servers", 2),
                         self.train("alone-bf16", *options))

    def test_adamw_after_it_starts_afresh(self):
        """The matrices have no mean square, and a mean without one would throw them far."""
        first = self.train("run", *MUON)
        self.assertNotIn("state/conv.weight/mean_square", first)
        self.assertIn("state/scores.weight/mean_square", first)
        then = self.train("run", "--resume", "--steps", 13, "--set", "updater { type: kAdamW }")
        self.assertAlmostEqual(largest_difference(then, {"conv.weight": first["conv.weight"]}),
                               0.003, delta=1e-5)

    def test_what_it_cannot_do_is_refused(self):
        self.add_hidden_layer(6)
        train = ["train", "job.conf", *MUON]
        self.refuse([*train, "--set", 'updater { muon_conf { exclude: "hiden.weight" } }'],
                    "hiden.weight", "hidden.weight")
        split = [*train, "--workers", 2, "--set",
                 'neuralnet { layer { name: "hidden" partition_dim: 1 } }']
        self.refuse(split, "'hidden.weight'", "split by feature")
        self.succeed(*split, "--set", 'updater { muon_conf { exclude: "hidden.*" } }')

    @unittest.skipUnless(has_device("opencl"), "no OpenCL device")
    def test_opencl_agrees_with_the_cpu(self):
        options = [*MUON, *AVERAGE, "--steps", 3, "--set", "test_steps: 0"]
        self.assertLess(largest_difference(self.train("opencl", *options, "--device", "opencl"),
                                           self.train("cpu", *options, "--device", "cpu")), 1e-4)


class MovingAverage(JobTest):
    def test_it_follows_its_formula_and_leaves_training_alone(self):
        self.train("plain", "--set", "checkpoint_freq: 1")
        last = self.train("averaged", *AVERAGE)
        self.assertEqual(unaveraged(last), weights(self.checkpoint("plain")))
        average = weights(self.checkpoint("plain", 0))
        self.assertIn("norm.running_var", average)
        for update in range(12):
            decay = min(0.6, (1 + update) / (10 + update))
            average = blend(average, decay, self.checkpoint("plain", update + 1))
        self.assertLess(largest_difference(last, average), 1e-6)

    def test_evaluation_during_training_is_of_the_average(self):
        options = [*AVERAGE, "--set", "test_freq: 6 checkpoint_freq: 6 cluster { batch_shards: 3 }"]
        alone = self.train("alone", *options)
        tests = [json.loads(self.succeed("test", f"alone/checkpoint/step{step}.safetensors").stdout)
                 for step in (0, 6, 12)]
        self.assertEqual(figures(self.metrics("alone", "test")), figures(tests))
        for name, where in [("three", ["--workers", 3]),
                            ("served", ["--workers", 2, "--servers", 1]),
                            ("sharded", ["--workers", 3, *SHARDED]),
                            ("split", ["--workers", 3, "--set", "neuralnet { partition_dim: 1 }"])]:
            with self.subTest(name):
                last = self.train(name, *options, *where)
                self.assertLessEqual(largest_difference(last, alone), 1e-4 * (name == "split"))
                for ours, theirs in zip(self.metrics(name, "test"), tests, strict=True):
                    self.assertAlmostEqual(ours["loss"], theirs["loss"], delta=1e-5)

    def test_export_and_a_later_job_get_the_average(self):
        last = self.train("run", *AVERAGE)
        self.assertGreater(largest_difference(unaveraged(last), weights(last)), 1e-3)
        self.run_as_given("export", "run", "--output", "model.safetensors")
        self.assertEqual(read_checkpoint(self.folder / "model.safetensors"), weights(last))
        self.train("next", *AVERAGE, "--steps", 1, "--set",
                   'checkpoint_freq: 5 checkpoint_path: "run/checkpoint/step12.safetensors"')
        start = self.checkpoint("next", 0)
        self.assertEqual((weights(start), unaveraged(start)), (weights(last), weights(last)))

    def test_it_resumes_with_the_same_bits_on_other_workers(self):
        options = [*MUON, *AVERAGE, "--set", "cluster { batch_shards: 2 }"]
        self.train("broken", *options, "--steps", 5)
        self.assertEqual(self.train("broken", *options, "--resume", "--workers", 2),
                         self.train("whole", *options))

    def test_it_can_begin_in_the_middle_of_a_run(self):
        before = self.train("run")
        after = self.train("run", *AVERAGE, "--resume", "--steps", 13)
        now = unaveraged(after)
        self.assertEqual(now, weights(self.train("plain", "--steps", 13)))
        self.assertLess(largest_difference(after, blend(before, 13 / 22, now)), 1e-6)

    def test_groups_that_do_not_wait_keep_one_too(self):
        for name, cluster in [("downpour", ""), ("hogwild", "nserver_groups: 2"),
                              ("local", "local_sgd { steps: 4 }")]:
            with self.subTest(name):
                last = self.train(name, *AVERAGE, *MUON, "--steps", 60, "--set",
                                  f"test_freq: 20 cluster {{ nworker_groups: 2 {cluster} }}")
                self.assertNotEqual(unaveraged(last), weights(last))
                self.assertEqual(self.metrics(name, "test")[-1]["accuracy"], 1)


if __name__ == "__main__":
    unittest.main()
