"""The CSV and record output layers."""

import json
import unittest

from harness import JobTest

THREE_SHARDS = ["--set", "cluster { batch_shards: 3 }"]


class Outputs(JobTest):
    def add_layers(self, text):
        self.edit_job('  layer { name: "loss"', text + '\n  layer { name: "loss"')

    def test_workers_rows_are_merged_in_order(self):
        self.add_layers(
            'layer { name: "best" type: kArgSort srclayers: "scores" include: kTest }\n'
            'layer { name: "guesses" type: kCSVOutput srclayers: "best" include: kTest '
            'store_conf { path: "guesses.csv" } }\n'
            'layer { name: "seen" type: kCSVOutput srclayers: "data" include: kTrain '
            'store_conf { path: "seen.csv" } }')
        files = []
        for name, workers in [("one", 1), ("three", 3)]:
            self.train(name, "--steps", 60, "--workers", workers, *THREE_SHARDS)
            files.append([(self.folder / file).read_text() for file in ("guesses.csv", "seen.csv")])
        self.assertEqual(files[0], files[1])
        guesses, seen = (text.splitlines() for text in files[0])
        labels = (self.folder / "test-labels").read_bytes()[8:]
        self.assertEqual(guesses, [f"{label}.000000" for label in labels])
        self.assertEqual(len(seen), 60 * 13)
        self.assertRegex(seen[0], r"^[012](,-?\d\.\d{6}){64}$")

    def test_a_file_that_cannot_be_written_is_refused_before_training(self):
        self.add_layers('layer { name: "late" type: kCSVOutput srclayers: "scores" include: kTest '
                        'store_conf { path: "absent/scores.csv" } }')
        self.refuse(["train", "job.conf", "--workspace", "run"], "cannot write absent/scores.csv")
        self.assertEqual(self.checkpoint_steps("run"), [])

    def test_records_can_be_read_back(self):
        self.add_layers('layer { name: "copy" type: kRecordOutput srclayers: "data" include: kTest '
                        'store_conf { backend: "kvfile" path: "copy.bin" } }')
        self.train("run", "--workers", 2)
        self.edit_job('backend: "idx" path: "test-images" label_path: "test-labels"\n'
                      "    batchsize: 8 shape: [1, 8, 8] mean_value: 64 std_value: 64",
                      'backend: "kvfile" path: "copy.bin" batchsize: 8 shape: [1, 8, 8]')
        self.edit_job("disp_freq: 4", "disp_freq: 4 allow: kOtherScaling")  # The copy is scaled.
        self.refuse(["test", "job.conf", "--workspace", "run"], "write over copy.bin")
        self.edit_job('"kvfile" path: "copy.bin" } }', '"kvfile" path: "again.bin" } }')
        line = json.loads(self.succeed("test", "job.conf", "--workspace", "run").stdout)
        self.assertAlmostEqual(line["loss"], self.metrics("run", "test")[0]["loss"], delta=1e-6)


if __name__ == "__main__":
    unittest.main()
