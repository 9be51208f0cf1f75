#!/usr/bin/env python3
"""Residual nets and transformers from the command line: splits, freezing and generating."""

import unittest

from harness import STRIPES_JOB, JobTest, largest_difference

LINE = "aab aac aad.\n"  # Which byte follows "aa" depends on the word before.

GPT_JOB = """\
train_steps: 4
updater { type: kSGD momentum: 0.9 learning_rate { type: kFixed base_lr: 0.05 } }
let width: 12
block linear(outputs) { layer { type: kInnerProduct innerproduct_conf { num_output: $outputs } } }
block transformer {
  layer { type: kLayerNorm }
  use linear { outputs: $(3 * width) }
  layer { type: kAttention attention_conf { num_heads: 3 causal: true } }
  layer { type: kDropout dropout_conf { dropout_ratio: 0.05 } }
  layer { name: "mixed" type: kAdd srclayers: ["dropout", $input] }
  use linear { outputs: $width }
  layer { type: kGELU }
  layer { type: kAdd srclayers: ["gelu", "mixed"] }
}
neuralnet {
  unroll_len: 12
  weight_defaults { init { type: kXavierUniform } }
  layer { type: kCharRNN char_rnn_conf { path: "text" unroll_len: 12 batchsize: 7 shuffle: true } }
  layer { type: kRNNLabel }
  layer { type: kEmbedding embedding_conf { vocab_size: 7 feature_dim: $width } }
  layer { type: kPositionEmbedding }
  use transformer { repeat: 2 }
  layer { type: kInnerProduct innerproduct_conf { num_output: 7 }
          param { share_from: "embedding.weight" sum_gradients: true } }
  layer { type: kSoftmaxLoss softmaxloss_conf { mean_over_steps: true } }
}
"""

INPUTS = STRIPES_JOB[STRIPES_JOB.index("neuralnet"):STRIPES_JOB.index('  layer { name: "conv"')]
IMAGE_JOB = """\
train_steps: 4
checkpoint_freq: 100
updater { type: kSGD momentum: 0.9 weight_decay: 0.1 learning_rate { type: kFixed base_lr: 0.02 } }
block stem {
  layer { type: kConvolution convolution_conf { num_filters: 5 pad: 1 bias_term: false } }
  layer { type: kBatchNorm }
  layer { type: kSiLU }
}
""" + INPUTS + """\
  layer { type: kImagePreprocess include: kTrain rgbimage_conf { pad: 1 erase_ratio: 0.5 } }
  use stem { name: "stem" }
  layer { type: kAvgPool pooling_conf { round_up: true } }
  layer { name: "up" type: kTransposedConvolution convolution_conf { num_filters: 5 kernel: 2 } }
  layer { type: kResize resize_conf { height: 8 width: 8 } }
  layer { type: kAdd srclayers: ["resize", "stem"] }
  layer { name: "gate" type: kAvgPool pooling_conf { global: true } }
  layer { type: kEltwise srclayers: ["add", "gate"] eltwise_conf { operation: PROD } }
  layer { type: kLayerNorm layernorm_conf { axis: 1 epsilon: 0.1 } }
  layer { type: kReshape reshape_conf { shape: [5, -1] } }
  layer { type: kConvolution convolution_conf { num_filters: 3 dimensions: 1 stride: 9 } }
  layer { type: kTranspose transpose_conf { order: [2, 1] } }
  layer { type: kGather gather_conf { index: [5, 0, 2] } }
  layer { type: kMatMul srclayers: ["gather", "gather"] }
  layer { type: kStack srclayers: ["matmul", "gather"] }
  layer { type: kInnerProduct innerproduct_conf { num_output: 3 } }
  layer { type: kSigmoidLoss }
}
"""

SHARDS = ["--set", "cluster { batch_shards: 3 }"]
BY_FEATURE = ["--workers", 2, "--set", "neuralnet { partition_dim: 1 }"]


class TodaysNets(JobTest):
    def use_text(self):
        (self.folder / "text").write_text(LINE * 40)
        self.job.write_text(GPT_JOB)

    def test_a_transformer_does_not_depend_on_the_split(self):
        self.use_text()
        one = self.train("one", *SHARDS)
        self.assertEqual(self.train("three", *SHARDS, "--workers", 3), one)
        self.assertLess(largest_difference(self.train("whole"), one), 1e-4)
        self.assertLess(largest_difference(self.train("feature", *SHARDS, *BY_FEATURE), one), 1e-4)

    def test_a_transformer_learns_a_text_and_goes_on_past_its_context(self):
        self.use_text()
        wider = ["--workspace", "run", "--set", "let width: 24"]
        self.succeed("train", "job.conf", *wider, "--steps", 400, "--set",
                     "updater { type: kAdamW learning_rate { type: kCosine base_lr: 0.01 } }")
        run = self.succeed("generate", "job.conf", *wider, "--prompt", "aab ", "--length", 35,
                           "--temperature", 0)
        self.assertEqual(run.stdout.rstrip("\n"), (LINE * 3).rstrip("\n"))

    def test_image_layers_do_not_depend_on_the_split(self):
        self.job.write_text(IMAGE_JOB)
        one = self.train("one", *SHARDS)
        self.assertEqual(self.train("three", *SHARDS, "--workers", 3), one)
        # Batch norm works within a micro-batch, unless it is split by feature.
        unsplit = 'neuralnet { layer { name: "stem.batchnorm" partition_dim: 0 } }'
        split = self.train("feature", *SHARDS, *BY_FEATURE, "--set", unsplit)
        self.assertLess(largest_difference(split, one), 1e-4)

    def test_frozen_layers_stay_as_they_are_on_any_topology(self):
        self.job.write_text(IMAGE_JOB)
        frozen = [*SHARDS, "--set", 'neuralnet { layer { name: "stem.*" frozen: true } }']
        last = self.train("one", *frozen)
        first = self.checkpoint("one", 0)
        kept = {name for name in first if first[name] == last[name]}
        self.assertEqual(kept, {name for name in first if name.startswith("stem.")})
        self.assertIn("stem.batchnorm.running_var", kept)
        self.assertEqual(self.train("servers", *frozen, "--workers", 2, "--servers", 2), last)


if __name__ == "__main__":
    unittest.main()
