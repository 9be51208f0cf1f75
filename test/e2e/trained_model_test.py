"""test, predict and export use the model that was trained, whatever has become of its job file."""

import json
import shutil
import struct
import unittest

from harness import lionet, read_checkpoint, write_npy
from table_jobs import TableTest, rows, store


def write_weights(path, tensors):
    """`tensors` has a shape for each name. Every element is 3."""
    header, size = {}, 0
    for name, shape in tensors.items():
        count = 1
        for length in shape:
            count *= length
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [size, size + 4 * count]}
        size += 4 * count
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + struct.pack("<f", 3) * (size // 4))


class AsTrained(TableTest):
    def test_settings_of_training_need_not_be_given_again(self):
        for options in (store("mean_value: 1 std_value: 0.1"), store("standardize: false"),
                        ["--set", 'neuralnet { layer { name: "bend" type: kTanh } }'],
                        ["--set", 'neuralnet { layer { name: "hidden" '
                                  "innerproduct_conf { num_output: 5 } } }"]):
            with self.subTest(options[1]):
                self.train("job", "--overwrite", *options)
                self.assertEqual(self.scored(), self.scored("job.conf", *options))
                self.assertAlmostEqual(self.scored()[2], self.metrics("job", "test")[0]["loss"], 4)
                self.assertEqual(self.predicted(), self.predicted("job.conf", *options))

    def test_an_edited_file_changes_no_answer(self):
        self.train("job")
        original = self.job.read_text()

        def answers():
            self.run_as_given("export", "job.conf", "--output", "net.onnx")
            return self.scored(), self.predicted(), (self.folder / "net.onnx").read_bytes()

        trained = answers()
        for old, new in [("kReLU", "kSigmoid"), ("batchsize: 10", "batchsize: 10 std_value: 9"),
                         ('layer { name: "bend" type: kReLU }', ""),
                         ("kReLU }", "kReLU } layer { type: kTanh }"),
                         ('name: "loss" type: kSoftmaxLoss', "type: kSigmoidLoss"),
                         ("hold_out: 0.2", "hold_out: 0.5")]:
            with self.subTest(new):
                self.job.write_text(original.replace(old, new))
                self.assertEqual(answers(), trained)
                self.assertIn("as it was trained", self.succeed("test", "job.conf").stderr)
                self.refuse(["train", "job.conf", "--resume"], "another net or preprocessing")

    def test_what_is_no_part_of_the_model_may_change_without_a_word(self):
        self.train("job")
        before = self.predicted()
        self.edit_job("batchsize: 10", "batchsize: 7")
        self.edit_job("num_output: 8 }", "num_output: 8 } frozen: true param { lr_scale: 2 }")
        self.edit_job("kSoftmaxLoss }", 'kSoftmaxLoss } layer { name: "top" type: kAccuracy '
                      'srclayers: ["scores", "data"] }')
        self.assertNotIn("differs", self.succeed("test", "job.conf").stderr)
        self.assertEqual(len(self.predicted().splitlines()), len(before.splitlines()))

    def test_a_set_on_the_command_itself_is_meant(self):
        self.train("job")
        self.assertNotEqual(self.predicted("job.conf", *store("std_value: 9")), self.predicted())

    def test_a_workspace_or_a_checkpoint_stands_for_the_job(self):
        self.train("job", *store("std_value: 0.5"))
        wanted = self.scored(), self.predicted()
        self.job.unlink()
        for model in ("job", "job/checkpoint", "job/checkpoint/step30.safetensors"):
            self.assertEqual((self.scored(model), self.predicted(model)), wanted)
        elsewhere = lionet("test", self.folder / "job", "--device", "cpu", cwd="/")
        self.assertEqual(json.loads(elsewhere.stdout)["samples"], 20, elsewhere.stderr)
        shutil.move(self.folder / "job/checkpoint/step30.safetensors", self.folder / "model")
        self.assertEqual(self.predicted("model"), wanted[1])
        self.refuse(["test", "job"], "has no checkpoint")
        self.refuse(["train", "model"], "takes the job file")

    def test_the_workspace_of_another_job_of_the_same_name_is_refused(self):
        self.train("job")
        self.write_table(rows(100, seed=1), "other.csv")
        for old, new, cause in [("table.csv", "other.csv", "another job"),
                                ("kReLU", "kTanh", "`type` was kReLU and is kTanh")]:
            (self.folder / "other.conf").write_text(self.job.read_text().replace(old, new))
            self.refuse(["predict", "other.conf", "--input", "table.csv"], "job.conf", cause)
            self.refuse(["train", "other.conf", "--resume"], cause)

    def test_the_best_weights_are_used_and_named(self):
        self.train("job", "--steps", 300, "--set", 'validate_freq: 10 keep_best: "loss"')
        best = min(self.metrics("job", "val"), key=lambda line: line["loss"])
        self.assertLess(best["step"], 300)
        self.assertEqual(self.scored(), (best["step"], 20, round(best["loss"], 5)))
        self.assertEqual(self.scored("job"), self.scored())
        self.assertEqual(self.predicted(), self.predicted("job/checkpoint/best.safetensors"))
        self.assertIn(f"best weights, of step {best['step']}", self.succeed("test", "job").stderr)
        self.assertIn("Resuming at step 300",
                      self.succeed("train", "job.conf", "--resume", "--steps", 301).stderr)

    def test_a_job_that_borrows_the_weights_must_scale_its_input_alike(self):
        self.train("job", *store("std_value: 0.5"))
        (self.folder / "other.conf").write_text(self.job.read_text().replace(
            'name: "job"', 'name: "other" checkpoint_path: "job/checkpoint/step30.safetensors"'))
        self.refuse(["predict", "other.conf", "--input", "table.csv"], "`std_value` was 0.5")
        self.assertEqual(self.predicted("other.conf", *store("std_value: 0.5")), self.predicted())

    def test_a_mean_file_may_move_but_not_change(self):
        write_npy(self.folder / "mean.npy", [3], [1, 2, 3])
        self.edit_job("batchsize: 10", 'batchsize: 10 mean_file: "mean.npy"')
        self.train("job")
        before = self.predicted()
        (self.folder / "mean.npy").rename(self.folder / "moved.npy")
        self.edit_job("mean.npy", "moved.npy")
        self.assertEqual(self.predicted(), before)
        write_npy(self.folder / "moved.npy", [3], [1, 2, 4])
        self.refuse(["predict", "job.conf", "--input", "table.csv"], "mean_file", "differ")


class StartingWeights(TableTest):
    def start_from(self, tensors):
        write_weights(self.folder / "start.safetensors", tensors)
        return ["job.conf", "--steps", 0, "--overwrite",
                "--set", 'checkpoint_path: "start.safetensors"']

    def test_a_file_that_gives_nothing_is_refused(self):
        for tensors in ({"fc.weight": [8, 3]}, {"hidden.weight": [9, 3]},
                        {"teacher.hidden.bias": [8], "student.hidden.bias": [8]}):
            options = self.start_from(tensors)
            for command in (["train", *options], ["check", options[0], *options[-2:]]):
                self.refuse(command, "no parameter is loaded", next(iter(tensors)))
        self.succeed("train", *options, "--set", "allow: kNothingLoaded")

    def test_a_wrappers_prefix_and_pytorchs_counters_are_passed_over(self):
        run = self.succeed("train", *self.start_from({
            "module.net.hidden.weight": [8, 3], "module.net.norm.num_batches_tracked": []}))
        self.assertNotIn("num_batches_tracked", run.stderr)
        saved = read_checkpoint(self.folder / "job/checkpoint/step0.safetensors")
        self.assertEqual(set(saved["hidden.weight"]), {3})

    def test_a_frozen_parameter_must_be_loaded(self):
        self.edit_job("num_output: 8 }", "num_output: 8 } frozen: true")
        options = self.start_from({"hidden.weight": [8, 3], "scores.bias": [2]})
        self.refuse(["train", *options], "frozen hidden.bias", "kFrozenUnloaded")
        self.succeed("train", *options, "--set", "allow: kFrozenUnloaded")
        self.succeed("train", *self.start_from({"hidden.weight": [8, 3], "hidden.bias": [8]}))


if __name__ == "__main__":
    unittest.main()
