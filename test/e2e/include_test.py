"""A job's `include`."""

import unittest

from harness import JobTest

DENSE = """\
let width: 3
block dense(outputs) {
  layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: $outputs } }
}
"""


class Include(JobTest):
    def setUp(self):
        super().setUp()
        self.whole = self.job.read_text()
        self.edit_job('layer { name: "scores" type: kInnerProduct srclayers: "drop" '
                      "innerproduct_conf { num_output: 3 } }",
                      'use dense { name: "scores" outputs: $width }')
        self.edit_job("train_steps: 12", 'include "parts/all" train_steps: 12')
        (self.folder / "parts").mkdir()
        self.write("all.blocks", '# Beside this file.\ninclude "dense.txt"')
        self.write("dense.txt", DENSE)

    def write(self, name, text):
        (self.folder / "parts" / name).write_text(text)

    def test_workers_and_checkpoints_need_no_file(self):
        self.assertIn("scores.fc.weight", self.train("run", "--workers", 2))
        (self.folder / "parts").rename(self.folder / "gone")
        self.succeed("test", "run")
        self.refuse(["train", "job.conf"], "job.conf:2:", "no file 'parts/all'")

    def test_errors_name_each_files_own_line(self):
        self.refuse(["train", "job.conf", "--set", "let width: 0"],
                    "parts/dense.txt:3 (used at job.conf:18)")
        self.edit_job("disp_freq", "disp_fraq")
        self.refuse(["train", "job.conf"], "job.conf:3:")
        self.write("all.blocks", 'include "dense.txt"\n\nlet width: 4')
        self.refuse(["train", "job.conf"], "parts/all.blocks:3:")

    def test_the_families_are_found(self):
        self.job.write_text(self.whole + 'include "llama"\n')
        self.train("run")
        self.job.write_text(self.whole + 'include "lama"\n')
        self.refuse(["train", "job.conf"], "Did you mean 'llama'?")

    def test_limits(self):
        self.write("dense.txt", 'include "../job.conf"')
        self.refuse(["train", "job.conf"], "parts/dense.txt:1:", "circle")
        self.write("dense.txt", 'block a { include "b" }')
        self.refuse(["train", "job.conf"], "parts/dense.txt:1:", "only outside")
        self.write("dense.txt", 'include "0"')
        self.write("40", "")
        for level in range(40):
            self.write(str(level), f'include "{level + 1}"\n' * 2)
        self.refuse(["train", "job.conf"], "limit of 32 levels")
        self.write("25", "#" * 1000)
        self.refuse(["train", "job.conf"], "limit of 4.0 MiB")


if __name__ == "__main__":
    unittest.main()
