#!/usr/bin/env python3
"""Recurrent nets and RBMs from the command line: learning, generating, and several workers."""

import json
import unittest

from harness import JobTest, largest_difference

LINE = "aab aac aad.\n"  # Which byte follows "aa" depends on the word before.

TEXT_JOB = """\
train_steps: 6
train_one_batch { alg: kBPTT }
updater { type: kSGD momentum: 0.9 learning_rate { type: kFixed base_lr: 0.02 } }
neuralnet {
  unroll_len: 12
  layer { name: "text" type: kCharRNN char_rnn_conf {
    path: "text" unroll_len: 12 batchsize: 7 hold_out: 0.2 shuffle: true } }
  layer { name: "next" type: kRNNLabel srclayers: "text" }
  layer { name: "embed" type: kEmbedding srclayers: "text"
          embedding_conf { vocab_size: 9 feature_dim: 5 } }
  layer { name: "drop" type: kDropout srclayers: "embed" dropout_conf { dropout_ratio: 0.05 } }
  layer { name: "cell" type: kGRU srclayers: "drop" gru_conf { dim_hidden: 24 } }
  layer { name: "scores" type: kInnerProduct srclayers: "cell" innerproduct_conf { num_output: 9 } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "next"] }
}
"""

RBM_JOB = """\
train_steps: 6
train_one_batch { alg: kCD cd_conf { cd_k: 2 } }
updater { type: kSGD weight_decay: 0.01 learning_rate { type: kFixed base_lr: 0.1 } }
checkpoint_freq: 100
neuralnet {
  layer { name: "data" type: kInput store_conf {
    backend: "idx" path: "train-images" batchsize: 13 shape: 64 std_value: 255 } }
  layer { name: "below" type: kInnerProduct srclayers: "data" innerproduct_conf { num_output: 9 } }
  layer { name: "squash" type: kSigmoid srclayers: "below" }
  layer { name: "vis" type: kRBMVis srclayers: ["squash", "hid"] rbm_conf { hdim: 5 }
          param { name: "w" } }
  layer { name: "hid" type: kRBMHid srclayers: "vis" rbm_conf { hdim: 5 gaussian: true }
          param { share_from: "w" } }
}
"""

SHARDS = ["--set", "cluster { batch_shards: 3 }"]
BY_FEATURE = ["--workers", 2, "--set", "neuralnet { partition_dim: 1 }"]


class FamiliesTest(JobTest):
    def use_text(self):
        (self.folder / "text").write_text(LINE * 40)
        self.job.write_text(TEXT_JOB)

    def check_splits(self):
        one = self.train("one", *SHARDS)
        self.assertEqual(self.train("three", *SHARDS, "--workers", 3), one)
        self.assertLess(largest_difference(self.train("whole"), one), 1e-4)
        self.assertLess(largest_difference(self.train("feature", *SHARDS, *BY_FEATURE), one), 1e-4)

    def test_a_recurrent_net_does_not_depend_on_the_split(self):
        self.use_text()
        self.check_splits()
        (whole,) = self.metrics("whole", "test")
        self.assertEqual(whole["samples"], 8)
        for workspace in ("three", "feature"):
            self.assertAlmostEqual(self.metrics(workspace, "test")[0]["loss"], whole["loss"], 4)

    def test_an_rbm_does_not_depend_on_the_split_and_leaves_the_layers_below(self):
        self.job.write_text(RBM_JOB)
        self.check_splits()
        for workspace in ("one", "three", "feature"):
            first, last = self.checkpoint(workspace, 0), self.checkpoint(workspace)
            self.assertEqual(first["below.weight"], last["below.weight"])
            self.assertNotEqual(first["w"], last["w"])

    def test_generates_what_it_learnt_without_the_text(self):
        self.use_text()
        self.train("job", "--steps", 400)
        (self.folder / "text").write_text("another vocabulary" * 40)
        self.refuse(["generate", "job.conf", "--prompt", "aaz"], "'z'", "position 3")
        self.refuse(["generate", "job.conf", "--prompt", ""], "--prompt")
        (self.folder / "text").write_text("xyz" * 100)
        self.refuse(["test", "job.conf"], "text differs from the data")
        self.refuse(["train", "job.conf", "--workspace", "tuned", "--set",
                     'checkpoint_path: "job/checkpoint/step400.safetensors"'],
                    "another vocabulary", "vocab_path")
        (self.folder / "text").unlink()

        def generate(*options):
            return self.succeed("generate", "job.conf", "--prompt", "aab ", *options).stdout

        self.assertEqual(generate("--length", 35, "--temperature", 0), LINE * 3 + "\n")
        wild = generate("--temperature", 50)
        self.assertEqual((len(wild), set(wild)), (505, set(LINE)))
        self.assertEqual(generate("--temperature", 50), wild)
        self.assertNotEqual(generate("--temperature", 50, "--seed", 1), wild)

    def test_generate_needs_a_trained_character_model(self):
        self.refuse(["generate", "job.conf", "--prompt", "a"], "no character model")
        self.use_text()
        self.refuse(["generate", "job.conf", "--prompt", "a"], "no weights", "--checkpoint")

    def test_bench_needs_no_text(self):
        self.job.write_text(TEXT_JOB)
        result = self.succeed("bench", "job.conf", "--seconds", 0.02, "--batch", 3)
        self.assertEqual(json.loads(result.stdout.splitlines()[-1])["batch"], 3)

    def test_classifies_sequences_of_indices_from_a_table(self):
        table = self.folder / "table.csv"
        table.write_text("0,1,2,2\n1,0,2,2\n")
        self.job.write_text("""
            train_steps: 100 test_steps: 1
            updater { type: kAdam learning_rate { type: kFixed base_lr: 0.02 } }
            neuralnet { unroll_len: 3
              layer { name: "data" type: kCSVInput
                      store_conf { path: "table.csv" batchsize: 2 shape: 3 } }
              layer { name: "in" type: kOneHot srclayers: "data" onehot_conf { vocab_size: 3 } }
              layer { name: "cell" type: kLSTM srclayers: "in" lstm_conf { dim_hidden: 2 } }
              layer { name: "loss" type: kSoftmaxLoss srclayers: ["cell", "data"] unroll_len: 1
                      unroll_conn_type: kUnrollFirstToLast } }""")
        self.train("job")
        self.assertEqual(self.metrics("job", "test")[0]["accuracy"], 1)
        table.write_text("0,1,2,2\n1,0,3,2\n")
        self.refuse(["check", "job.conf"], "table.csv:2", "from 0 to 2")


if __name__ == "__main__":
    unittest.main()
