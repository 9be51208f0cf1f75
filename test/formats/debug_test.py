"""`debug` on nets with time steps, as TensorBoard's own reader sees it."""

import math
import re
import unittest

from peers import PeerTest, need

need(["tensorboard"], "TEST_PYTHON", "install it with pip")

from harness import SOURCE_DIR  # noqa: E402
from sample_data import write_text  # noqa: E402
from tensorboard.backend.event_processing import event_file_loader  # noqa: E402


class Debug(PeerTest):
    def check(self, example):
        text = (SOURCE_DIR / "examples" / example).read_text()
        self.job.write_text(re.sub(r"let depth: \d", "let depth: 1", text))
        write_text({"path": self.folder / "input.txt"})
        options = ["--steps", 2, "--batch", 4, "--workers", 2, "--set", "disp_freq: 1"]
        self.assertEqual(self.train("debug", *options, "--set", "debug: true"),
                         self.train("plain", *options))
        sizes = {}
        for file in (self.folder / "debug/tensorboard/layers").iterdir():
            for event in event_file_loader.LegacyEventFileLoader(str(file)).Load():
                for value in event.summary.value:
                    sizes.setdefault(value.tag, []).append(value.simple_value)
        layers = re.findall(r"(?m)^(\S+) +k(?!Text|SoftmaxLoss)\w+ +64x",
                            self.succeed("check", "job.conf").stdout)
        self.assertGreaterEqual(len(layers), 3)
        for tag in [f"{kind}/{layer}" for kind in ["activation", "gradient"] for layer in layers]:
            self.assertEqual([0 < size < math.inf for size in sizes[tag]], [True, True], tag)

    def test_a_recurrent_net(self):
        self.check("char-rnn/gru.conf")

    def test_a_transformer(self):
        self.check("char-gpt/small.conf")


if __name__ == "__main__":
    unittest.main()
