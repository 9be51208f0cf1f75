"""Worker groups, server groups, local SGD and the formats on the wire."""

import json
import re
import unittest

from harness import JobTest, has_device, largest_difference, lionet, write_npy

SGD = ["--set", "updater { type: kSGD learning_rate { base_lr: 0.05 } }"]
NAMED = {
    "sandblaster": "nworkers_per_group: 3 nservers_per_group: 2 server_worker_separate: true",
    "allreduce": "nworkers_per_group: 3 nservers_per_group: 3",
    "downpour": "nworker_groups: 2 nworkers_per_group: 2 nservers_per_group: 2 "
                "server_worker_separate: true",
    "shared-hogwild": "nworker_groups: 3",
    "hogwild": "nworker_groups: 3 nserver_groups: 3 sync_freq: 2",
    "mixed": "nworker_groups: 4 nserver_groups: 2 server_worker_separate: true max_staleness: 2",
    "local-sgd": "nworker_groups: 2 nworkers_per_group: 2 local_sgd { steps: 7 }",
    "bfloat16": "nworkers_per_group: 2 wire_format: kWireBfloat16",
}


def cluster(text):
    return ["--set", f"cluster {{ {text} }}"]


class Topologies(JobTest):
    def test_each_learns_and_its_closing_test_is_of_its_checkpoint(self):
        for name, text in NAMED.items():
            with self.subTest(name):
                self.train(name, "--steps", 60, "--set", "checkpoint_freq: 25", *SGD,
                           *cluster(text))
                self.assertEqual(self.checkpoint_steps(name), [0, 25, 50, 60])
                (closing,) = self.metrics(name, "test")
                self.assertEqual(closing["accuracy"], 1)
                again = json.loads(self.succeed("test", "job.conf", "--workspace", name).stdout)
                self.assertAlmostEqual(closing["loss"], again["loss"], delta=1e-6)

    def test_groups_read_a_batch_each(self):
        self.train("run", *cluster("nworker_groups: 3"))
        self.assertEqual(sum(line["samples"] for line in self.metrics("run", "train")), 12 * 3 * 13)

    def test_no_update_is_lost_between_server_groups(self):
        """At a tiny rate the order of updates does not matter, and only their sum is left."""
        options = ["--steps", 9, "--set", "checkpoint_freq: 100 updater { type: kSGD "
                   "allow_for_staleness: false learning_rate { base_lr: 1e-4 } }"]
        one = self.train("one", *options, *cluster("nworker_groups: 3"))
        three = self.train("three", *options,
                           *cluster("nworker_groups: 3 nserver_groups: 3 sync_freq: 4"))
        weights = {"scores.weight": one["scores.weight"]}
        moved = largest_difference(self.checkpoint("one", 0), weights)
        self.assertLess(largest_difference(three, weights), moved / 50)  # One update is a 27th.

    def test_server_groups_take_the_mean_of_their_changes(self):
        options = ["--steps", 9, "--set", "checkpoint_freq: 100 "
                   "updater { type: kSGD learning_rate { base_lr: 3e-4 } }"]
        self.edit_job("dropout_ratio: 0.2", "dropout_ratio: 0")
        together = self.train("together", *options, "--batch", 39, "--workers", 3)
        apart = self.train("apart", *options, *cluster(NAMED["hogwild"]))
        weights = {"scores.weight": together["scores.weight"]}
        moved = largest_difference(self.checkpoint("together", 0), weights)
        self.assertLess(largest_difference(apart, weights), moved / 50)

    def test_a_shared_server_divides_the_rate_warms_it_up_and_looks_ahead(self):
        """In lockstep on one sample, the order of the groups makes no difference."""
        write_npy(self.folder / "one.npy", [1, 1], [1])
        self.job.write_text("""
          name: "line" train_steps: 8 cluster { nworker_groups: 3 max_staleness: 0 }
          updater { type: kSGD momentum: 0.5 learning_rate { type: kFixed base_lr: 0.1 } }
          neuralnet {
            layer { name: "x" type: kInput store_conf { path: "one.npy" shape: 1 batchsize: 1 } }
            layer { name: "y" type: kInnerProduct param { init { type: kConstant value: 3 } }
                    innerproduct_conf { num_output: 1 bias_term: false } }
            layer { type: kEuclideanLoss srclayers: ["y", "x"] }
          }
          allow: kReadsTarget""")
        weight, ahead, velocity = 3, 3, 0
        for step in range(8):
            for _ in range(3):
                velocity = 0.5 * velocity - 0.1 / 3 * min(1, (step + 1) / 4) * (ahead - 1)
                weight += velocity
            ahead = weight + 2 * velocity
        self.assertAlmostEqual(self.train("run")["y.weight"][0], weight, delta=1e-5)

    def test_local_sgd_that_averages_every_step_is_synchronous_sgd(self):
        self.edit_job("dropout_ratio: 0.2", "dropout_ratio: 0")
        together = self.train("together", "--batch", 26, "--workers", 2, *SGD)
        apart = self.train("apart", *SGD, *cluster(
            "nworker_groups: 2 local_sgd { steps: 1 outer_rate: 1 outer_momentum: 0 }"))
        self.assertLess(largest_difference(apart, together), 1e-5)

    def test_the_outer_step_is_nesterovs_momentum(self):
        self.edit_job("dropout_ratio: 0.2", "dropout_ratio: 0")
        together = self.train("together", "--batch", 26, "--workers", 2, "--set",
                              "updater { type: kNesterov momentum: 0.6 "
                              "learning_rate { base_lr: 0.025 } }")
        apart = self.train("apart", *SGD, *cluster(
            "nworker_groups: 2 local_sgd { steps: 1 outer_rate: 0.5 outer_momentum: 0.6 }"))
        # The one keeps its momentum in units of the step, the other in those of the change.
        for name in [name for name in apart if name.endswith("/outer_momentum")]:
            apart[name.replace("outer_momentum", "descent")] = [-0.5 * m for m in apart.pop(name)]
        self.assertLess(largest_difference(apart, together), 1e-5)

    def test_staleness_is_reported_and_bounded(self):
        # While the first group tests, the others are free to run ahead.
        options = ["--steps", 200, "--set", "test_freq: 50 test_steps: 1500", *SGD]
        groups = "nworker_groups: 2 server_worker_separate: true"
        seen = {}
        for name, bound in [("free", ""), ("bound", "max_staleness: 2")]:
            self.train(name, *options, *cluster(f"{groups} {bound}"))
            seen[name] = max(line["max_staleness"] for line in self.metrics(name, "train"))
        # The other group may go from 2 steps behind to 2 ahead, and finish that step too.
        self.assertLessEqual(seen["bound"], 5)
        self.assertGreater(seen["free"], 5)

    def test_reported_bytes_are_those_that_check_predicts(self):
        waits = []
        for name in ["allreduce", "sandblaster", "bfloat16"]:
            with self.subTest(name):
                self.train(name, *cluster(NAMED[name]))
                line = self.metrics(name, "train")[2]
                table = self.succeed("check", "job.conf", *cluster(NAMED[name])).stdout
                predicted = float(table.split("traffic")[1].split()[0]) * 1024
                self.assertAlmostEqual(line["bytes_per_step"] / predicted, 1, delta=0.2)
                waits += [one["wait_ms_per_step"] for one in self.metrics(name, "train")]
        # In any one report, the values may all have come before a worker asked for them.
        self.assertGreater(sum(waits), 0)

    def test_bfloat16_on_the_wire_only_rounds(self):
        exact = self.train("exact", "--workers", 2, *SGD)
        rounded = self.train("rounded", *SGD, *cluster(NAMED["bfloat16"]))
        self.assertLess(0, largest_difference(rounded, exact))
        self.assertLess(largest_difference(rounded, exact), 0.02)

    def test_what_cannot_be_combined_is_refused(self):
        train = ["train", "job.conf"]
        self.refuse([*train, *cluster("local_sgd {}")], "nworker_groups")
        self.refuse([*train, *cluster("nworker_groups: 2 nworkers_per_group: 2"), "--set",
                     "neuralnet { partition_dim: 1 }"], "split by feature")
        self.refuse([*train, "--workers", 2, *cluster("exchange: kNccl")], "--enable-nccl")
        self.refuse([*train, "--workers", 2, "--servers", 1, *cluster("exchange: kNccl")],
                    "host their servers")

    @unittest.skipUnless(has_device("cuda"), "no CUDA device")
    def test_nccl_matches_one_worker(self):
        if not re.search(r"NCCL:? +(yes|\d)", lionet("--version", cwd=".").stdout):
            self.skipTest("not configured with --enable-nccl")
        options = ["--device", "cuda", "--set", "deterministic: true", *cluster("batch_shards: 5")]
        alone = self.train("alone", *options)
        for workers, more in [(2, ""), (3, "shard_parameters: true")]:
            self.assertEqual(self.train(f"run{workers}", "--workers", workers, *options,
                                        *cluster(f"exchange: kNccl {more}"),
                                        env={"LIONET_NCCL_SHARE_GPU": "1"}), alone)
        self.refuse(["train", "job.conf", "--workspace", "crowded", "--workers", 2, "--device",
                     "cuda:0", *cluster("exchange: kNccl")], "takes a GPU for each")


if __name__ == "__main__":
    unittest.main()
