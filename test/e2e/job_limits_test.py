#!/usr/bin/env python3
"""A job past a limit is refused by name, within a bound on memory and on processor time."""

import os
import resource
import subprocess
import unittest

from harness import LIONET, PATIENCE, JobTest

ADDRESS_SPACE = 2 << 30
CPU_SECONDS = 60

UPDATER = "updater { type: kSGD learning_rate { type: kFixed } }\n"
DATA = 'layer { name: "data" type: kInput store_conf { batchsize: 2 shape: [1, 4, 4] } }\n'
TEXT = """unroll_len: $steps
layer { type: kCharRNN char_rnn_conf { unroll_len: $steps } } layer { type: kRNNLabel }
layer { type: kEmbedding embedding_conf { vocab_size: 3 feature_dim: 3 } }
"""
END = """layer { type: kInnerProduct innerproduct_conf { num_output: 3 } }
layer { type: kSoftmaxLoss }"""


def net(layers, before="", start=DATA):
    return f"{UPDATER}{before}\nneuralnet {{ {start} {layers} {END} }}"


def doubling(innermost, twice, levels=30):
    """Blocks b0 to b<levels>, each of which uses the one before as `twice` says."""
    return f"block b0(x: 'x') {{ {innermost} }}\n" + "".join(
        f"block b{i + 1}(x: 'x') {{ {twice.replace('INNER', f'b{i}')} }}\n" for i in range(levels))


def confine():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


class JobLimits(JobTest):
    @staticmethod
    def confined(*arguments, cwd):
        return subprocess.run([LIONET, *arguments], cwd=cwd, text=True, capture_output=True,
                              env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}, preexec_fn=confine,
                              timeout=PATIENCE, check=False)

    def check(self, text):
        self.job.write_text(text)
        run = self.confined("check", "job.conf", cwd=self.folder)
        if "Sanitizer" in run.stderr:
            self.skipTest("a sanitizer needs more address space than the bound")
        return run

    def refused(self, text, *words):
        run = self.check(text)
        self.assertEqual(run.returncode, 2, run.stderr)
        self.assertLess(len(run.stderr), 1000)
        for word in ["job.conf", *words]:
            self.assertIn(word, run.stderr)

    def test_the_size_of_the_file(self):
        self.refused("#" * (4 << 20) + "\n", "limit of 4.0 MiB")
        self.refused("{" * (4 << 20), "job.conf:1")

    def test_nesting(self):
        self.refused("let yes: 1 " + "if $yes { " * 10000 + "}" * 10000, "limit of 32")
        self.refused("seed: $(" + "(" * 10**6 + ")" * 10**6 + ")", "limit of 32")
        self.refused("neuralnet { " * 10**5, "job.conf:1")

    def test_blocks_without_end(self):
        self.refused(net("use a { }", "block a { use a { } }"), "uses itself")
        twice = "use INNER { name: 'a' } use INNER { name: 'b' }"
        self.refused(net("use b30 { }", doubling("", twice)), "limit of 10000")
        self.refused(net("use b30 { }", doubling("layer { type: kReLU } " * 9, twice)),
                     "limit of 10000 layers")
        self.refused(net("use b30 { }", doubling("", "use INNER { x: '$x$x' }")), "4.0 MiB")
        self.refused(net("use b2 { }", doubling("", "use INNER { repeat: 10000 }")), "10000 times")
        idle = "block idle { if $(0) { " + "a " * 10**6 + "} }"
        self.refused(net("use idle { repeat: 9000 }", idle), "limit of 4.0 MiB")

    def test_the_number_of_layers(self):
        self.refused(net("layer { type: kReLU }\n" * 9998), "limit of 10000 layers")
        self.refused("neuralnet { " + "layer{}" * 590000 + "}", "limit of 10000 layers")
        # The most that is allowed, listed from the last to the first.
        chain = "".join(f"layer {{ name: 'x{i}' type: kSplit srclayers: 'x{i + 1}' }}\n"
                        for i in range(9996))
        run = self.check(net(chain + "layer { name: 'x9996' type: kSplit srclayers: 'data' }"))
        self.assertEqual(run.returncode, 0, run.stderr)

    def test_time_steps(self):
        cell = "layer { type: kLSTM lstm_conf { dim_hidden: 3 } }\n"
        self.refused(net("", "let steps: 65537", TEXT), "unroll_len", "limit of 65536")
        self.refused(net(cell, "let steps: 4097", TEXT), "'lstm'", "limit of 4096")
        self.refused(net(cell * 1000, "let steps: 4096", TEXT), "limit of 1000000 operations")
        run = self.check(net("layer { type: kAttention "
                             "attention_conf { num_heads: 1 causal: true } }",
                             "let steps: 65536", TEXT))
        self.assertEqual(run.returncode, 0, run.stderr)

    def test_the_size_of_a_tensor(self):
        most = 2**31 - 1
        wide = f"layer {{ type: kInnerProduct innerproduct_conf {{ num_output: {most} }} }}"
        self.refused(net(wide * 2), "'innerproduct2'", "limit")
        self.refused(net("", start=DATA.replace("[1, 4, 4]", f"[{most}, {most}, {most}]")), "limit")
        self.refused(net("layer { type: kResize resize_conf { scale: 1e30 } }"), "1 to 1,048,576")
        for layer in (f"kImagePreprocess rgbimage_conf {{ pad: {most} }}",
                      f"kConvolution convolution_conf {{ num_filters: 1 pad: {most} }}",
                      "kTransposedConvolution convolution_conf { num_filters: 1 stride: 999999 }",
                      f"kReshape reshape_conf {{ shape: [{most}, {most}, -1] }}"):
            self.refused(net(f"layer {{ type: {layer} }}"), "limit")


if __name__ == "__main__":
    unittest.main()
