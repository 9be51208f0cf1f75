"""Whole jobs on OpenCL, and on CUDA where there is one, against the CPU.

The nets are tiny and share shapes where they can, as nearly all of the time goes into compiling.
"""

import re
import unittest

from harness import JobTest, has_device, largest_difference, skip_script

DEVICES = list(filter(has_device, ["opencl", "cuda"]))
ROUNDING = 1e-5


def job(layers, algorithm="kBP", unroll=1):
    return f"""train_steps: 3 train_one_batch {{ alg: {algorithm} }}
      updater {{ type: kSGD learning_rate {{ type: kFixed base_lr: 0.05 }} }}
      neuralnet {{ unroll_len: {unroll} {layers} }}"""


def images(batch):
    return f"""layer {{ name: "data" type: kInput store_conf {{ path: "train-images"
      label_path: "train-labels" batchsize: {batch} shape: [1, 8, 8] std_value: 255 }} }}"""


def classifier(source, labels="data"):
    return f"""
      layer {{ name: "scores" type: kInnerProduct srclayers: "{source}"
               innerproduct_conf {{ num_output: 3 }} }}
      layer {{ name: "loss" type: kSoftmaxLoss srclayers: ["scores", "{labels}"] }}"""


def perceptron(batch):
    """Its weights take 136 KiB, and each hidden tensor 2 KiB a sample."""
    return job(images(batch) + """
      layer { name: "fc" type: kInnerProduct srclayers: "data"
              innerproduct_conf { num_output: 512 } }
      layer { name: "tanh" type: kTanh srclayers: "fc" }""" + classifier("tanh"))


class DeviceJobs(JobTest):
    def assert_agrees(self, text, devices, *options):
        """The runs end where one worker on the CPU does, which is well away from the start."""
        self.job.write_text(text)
        expected = self.train("cpu", "--set", "checkpoint_freq: 100")
        self.assertGreater(largest_difference(expected, self.checkpoint("cpu", 0)), 100 * ROUNDING)
        for device in devices:
            with self.subTest(device):
                found = self.train(device, "--device", device, *options)
                self.assertLess(largest_difference(found, expected), ROUNDING)

    def test_one_job_across_unlike_devices(self):
        others = ["cpu", *(kind for kind in DEVICES if kind != "opencl")]
        self.assert_agrees(perceptron(128), [f"{kind},opencl" for kind in others], "--workers", 2)

    def test_a_list_uses_every_device_and_says_where_workers_share_one(self):
        self.job.write_text(perceptron(128))
        train = ["train", "job.conf", "--overwrite", "--steps", 1, "--device"]
        two = {"OCL_ICD_VENDORS": "pocl.icd", "POCL_DEVICES": "pthread pthread"}
        apart = self.succeed(*train, "cpu,opencl", "--workers", 4, env=two).stderr
        self.assertRegex(apart, r"and opencl:0 \(.*\) and opencl:1 ")
        self.assertNotIn("shared", apart)
        together = self.succeed(*train, "opencl:0", "--workers", 4, env=two).stderr
        self.assertIn("shared by 4 workers", together)

    def test_an_arena_larger_than_the_largest_allocation_is_split(self):
        # The hidden layer's output and its gradient, 128 KiB each, are alive together.
        self.job.write_text(perceptron(64))
        whole = self.train("whole", "--device", "opencl")
        split = self.train("split", "--device", "opencl",
                           env={"LIONET_OPENCL_LIMITS": "largest_allocation=200KiB"})
        self.assertEqual(split, whole)

    def test_a_net_that_cannot_fit_is_refused_with_a_batch_that_does(self):
        self.job.write_text(perceptron(1000))
        train = ["train", "job.conf", "--device", "opencl"]
        small = {"LIONET_OPENCL_LIMITS": "memory=1MiB"}
        message = self.refuse(train, "does not fit", "1.0 MiB", env=small)
        batch = int(re.search(r"batch size of (\d+)", message)[1])
        self.refuse([*train, "--batch", batch + 1], f"batch size of {batch} ", env=small)
        self.succeed(*train, "--batch", batch, env=small)
        self.refuse([*train, "--overwrite", "--batch", batch, "--workers", 2],
                    "460.8 KiB of the device's 1.0 MiB can be used by each of 2 workers", env=small)
        self.refuse([*train, "--overwrite"], "No batch size would fit",
                    env={"LIONET_OPENCL_LIMITS": "largest_allocation=64KiB"})

    def test_preprocessed_images_and_a_split_by_feature(self):
        self.assert_agrees(job(images(4) + """
          layer { name: "crop" type: kImagePreprocess srclayers: "data"
                  rgbimage_conf { cropsize: 5 mirror: true scale: 2 } }
          layer { name: "fc" type: kInnerProduct srclayers: "crop" partition_dim: 1
                  innerproduct_conf { num_output: 6 } }""" + classifier("fc")),
                           DEVICES, "--workers", 2)

    def test_a_recurrent_net(self):
        (self.folder / "text").write_text("abcacbba" * 20)
        self.assert_agrees(job("""
          layer { name: "text" type: kCharRNN
                  char_rnn_conf { path: "text" unroll_len: 3 batchsize: 2 } }
          layer { name: "next" type: kRNNLabel srclayers: "text" }
          layer { name: "embed" type: kEmbedding srclayers: "text"
                  embedding_conf { vocab_size: 3 feature_dim: 4 } }
          layer { name: "cell" type: kGRU srclayers: "embed" gru_conf { dim_hidden: 4 } }"""
                               + classifier("cell", "next"), "kBPTT", 3), DEVICES)

    def test_an_rbm(self):
        self.assert_agrees(job(images(4) + """
          layer { name: "visible" type: kRBMVis srclayers: ["data", "hidden"]
                  rbm_conf { hdim: 5 } param { name: "w" } }
          layer { name: "hidden" type: kRBMHid srclayers: "visible"
                  rbm_conf { hdim: 5 } param { share_from: "w" } }""", "kCD"), DEVICES)


if __name__ == "__main__":
    if "opencl" not in DEVICES:
        skip_script("no OpenCL device")
    unittest.main()
