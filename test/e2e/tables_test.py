"""Tables from training to prediction: what a checkpoint keeps of the way they are written."""

import csv
import io
import random
import unittest

from harness import JobTest

JOB = """\
name: "t" train_steps: %d
updater { type: kAdam learning_rate { type: kFixed base_lr: 0.1 } }
neuralnet {
  layer { name: "data" type: kInput store_conf { path: "d.csv" batchsize: 4 %s } }
  layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 2 } }
  layer { type: kSoftmaxLoss }
}
"""


class Tables(JobTest):
    def train_on(self, text, settings='label_column: "y"', steps=40, encoding="utf-8"):
        self.job.write_text(JOB % (steps, settings))
        (self.folder / "d.csv").write_text(text, encoding=encoding)
        self.assertNotIn("Warning", self.succeed("train", "job.conf").stderr)
        (self.folder / "d.csv").unlink()

    def predict(self, text, encoding="utf-8"):
        (self.folder / "new.csv").write_text(text, encoding=encoding)
        run = self.succeed("predict", "job.conf", "--input", "new.csv", "--top", 1)
        return [row["class"] for row in csv.DictReader(io.StringIO(run.stdout))]

    def test_codes_and_signs_in_aligned_columns(self):
        self.train_on("code  y\n" + " 007  +\n   7  -\n" * 4)
        self.assertEqual(self.predict("code\n7\n007\n"), ["'-", "'+"])

    def test_new_data_takes_the_decimal_comma_of_training(self):
        self.train_on("x;y\n" + "0,5;low\n1,500;low\n8,25;high\n9,125;high\n" * 2)
        self.assertEqual(self.predict("x\n1,268\n8,268\n"), ["low", "high"])

    def test_the_encoding_covers_the_table_its_classes_and_new_data(self):
        (self.folder / "classes").write_text("süß\nherb\n", encoding="utf-16")
        settings = 'label_column: "y" class_file: "classes" '
        self.train_on("Größe\ty\n" + "1\tsüß\n9\therb\n" * 2, settings + 'encoding: "utf-16"',
                      encoding="utf-16")
        self.assertEqual(self.predict("Größe\n9\n1\n", "utf-16"), ["herb", "süß"])
        (self.folder / "classes").write_text("süß\nherb\n", encoding="cp1252")
        self.job.write_text(JOB % (1, settings))
        self.refuse(["train", "job.conf", "--workspace", "other"], "classes:1", "`encoding`")

    def test_as_many_columns_as_the_limit_allows(self):
        draw = random.Random(0)
        rows = [[f"c{column}" for column in range(65535)] + ["y"]]
        rows += [[str(draw.randrange(99)) for _ in range(65535)] + [name] for name in "ab"]
        self.train_on("".join(",".join(row) + "\n" for row in rows), steps=1)
        self.assertEqual(self.predict("".join(",".join(row[::-1]) + "\n" for row in rows)),
                         ["a", "b"])


if __name__ == "__main__":
    unittest.main()
