#!/usr/bin/env python3
"""Nets on a kText, whose time is an axis: against SINGA's spelling, split, generating, adapted."""

import unittest

from harness import JobTest, largest_difference

LINE = "aab aac aad.\n"  # Which byte follows "aa" depends on the word before.

JOB = """\
train_steps: 4
checkpoint_freq: 1000
disp_freq: 1
updater { type: kSGD momentum: 0.9 learning_rate { type: kFixed base_lr: 0.05 } }
block linear(as, outputs) {
  layer { name: $as type: kInnerProduct innerproduct_conf { num_output: $outputs } }
}
block transformer {
  layer { type: kRMSNorm }
  use linear { as: "q" outputs: 24 }
  layer { name: "q_norm" type: kRMSNorm rmsnorm_conf { head_size: 6 offset: 1 } }
  layer { name: "q_turned" type: kRotary rotary_conf { head_size: 6 } }
  use linear { as: "k" outputs: 12 srclayers: "rmsnorm" }
  layer { name: "k_turned" type: kRotary rotary_conf { head_size: 6 } }
  use linear { as: "v" outputs: 12 srclayers: "rmsnorm" }
  layer { type: kAttention srclayers: ["q_turned", "k_turned", "v"]
          attention_conf { num_heads: 4 num_kv_heads: 2 causal: true window: 9 } }
  layer { type: kDropout dropout_conf { dropout_ratio: 0.05 } }
  layer { name: "mixed" type: kAdd srclayers: ["dropout", $input] }
  use linear { as: "mlp" outputs: 24 }
  layer { type: kGELU }
  layer { type: kAdd srclayers: ["gelu", "mixed"] }
}
neuralnet {
  layer { type: kText store_conf { path: "text" shape: 12 batchsize: 7 hold_out: 0.2 } }
  layer { type: kEmbedding embedding_conf { vocab_size: 7 feature_dim: 24 } }
  layer { type: kPositionEmbedding }
  use transformer { repeat: 2 }
  layer { type: kGRU gru_conf { dim_hidden: 10 } }
  use linear { as: "scores" outputs: 7 }
  layer { type: kSoftmaxLoss }
}
"""
TEXT = 'layer { type: kText store_conf { path: "text" shape: 12 batchsize: 7 hold_out: 0.2 } }'
SINGAS_TEXT = """layer { name: "text" type: kCharRNN char_rnn_conf {
    path: "text" unroll_len: 12 batchsize: 7 hold_out: 0.2 shuffle: true } }
  layer { type: kRNNLabel }"""
OVER_STEPS = ["--set", """neuralnet { unroll_len: 12
    layer { name: "softmaxloss" softmaxloss_conf { mean_over_steps: true } } }"""]
SHARDS = ["--set", "cluster { batch_shards: 3 }"]
BY_FEATURE = ["--workers", 2, "--set", "neuralnet { partition_dim: 1 }"]
LORA = ["--set", 'neuralnet { lora { rank: 2 layer: ["*.q", "*.mlp"] } }']


class Sequences(JobTest):
    def setUp(self):
        super().setUp()
        (self.folder / "text").write_text(LINE * 40)
        self.job.write_text(JOB)

    def assert_same_run(self, one, other):
        self.assertLess(largest_difference(self.checkpoint(one), self.checkpoint(other)), 1e-4)
        (expected,), (found,) = self.metrics(one, "test"), self.metrics(other, "test")
        for name in ("loss", "accuracy", "samples"):
            self.assertAlmostEqual(found[name], expected[name], 4)

    def test_time_steps_and_singas_spelling_train_as_the_axis_does(self):
        self.train("axis")
        self.train("steps", *OVER_STEPS)
        self.assert_same_run("axis", "steps")
        self.edit_job(TEXT, SINGAS_TEXT)
        self.train("singa", *OVER_STEPS)
        self.assert_same_run("axis", "singa")

    def test_it_does_not_depend_on_the_split(self):
        one = self.train("one", *SHARDS)
        self.assertEqual(self.train("three", *SHARDS, "--workers", 3), one)
        self.train("feature", *SHARDS, *BY_FEATURE)
        self.assert_same_run("one", "feature")

    def test_it_learns_a_text_and_goes_on_past_its_context(self):
        self.train("job", "--steps", 300, "--set",
                   "updater { type: kAdamW learning_rate { type: kCosine base_lr: 0.01 } }")
        run = self.succeed("generate", "job.conf", "--prompt", "aab ", "--length", 35,
                           "--temperature", 0)
        self.assertEqual(run.stdout.rstrip("\n"), (LINE * 3).rstrip("\n"))

    def test_a_token_may_not_see_its_label(self):
        self.edit_job("causal: true", "causal: false")
        self.refuse(["check", "job.conf"], "'transformer.0.attention'", "`causal: true`")
        self.job.write_text(JOB)
        self.edit_job("layer { type: kRMSNorm }",
                      "layer { name: 'rmsnorm' type: kLayerNorm layernorm_conf { axis: 1 } }")
        self.refuse(["check", "job.conf"], "'transformer.0.rmsnorm'", "see the next token")

    def test_scores_need_a_label_each(self):
        self.edit_job('use linear { as: "scores"',
                      'layer { type: kGather gather_conf { index: 0 } } use linear { as: "scores"')
        self.refuse(["check", "job.conf"], "scores for 1 token", "12 labels")

    def test_only_adapters_train_and_they_start_as_the_base(self):
        last = self.train("lora", *LORA, *SHARDS)
        first = self.checkpoint("lora", 0)
        changed = {name for name in first if first[name] != last[name] and "/" not in name}
        self.assertEqual(changed, {f"transformer.{block}.{layer}.lora_{matrix}.weight"
                                   for block in "01" for layer in ("q", "mlp") for matrix in "AB"})
        self.train("base", *SHARDS)
        self.assertEqual(self.metrics("lora", "train")[0]["loss"],
                         self.metrics("base", "train")[0]["loss"])
        split = self.train("split", *LORA, *SHARDS, *BY_FEATURE)
        self.assertLess(largest_difference(split, last), 1e-4)
        self.refuse(["check", "job.conf", "--set", 'neuralnet { lora { layer: "*.gelu" } }'],
                    "'*.gelu'", "no such inner product")


if __name__ == "__main__":
    unittest.main()
