"""What `predict`, `generate` and `export` read and write: units, inputs and outputs."""

import array
import ast
import csv
import io
import math
import os
import random
import shutil
import signal
import struct
import subprocess
import unittest
import zipfile

from harness import LIONET, PATIENCE, JobTest, lionet, npy_bytes

JOB = """\
name: "fit" train_steps: 300
updater { type: kSGD momentum: 0.7 learning_rate { type: kFixed base_lr: 0.1 } }
neuralnet { %s }
"""
DRAW = random.Random(0)
X = [[DRAW.uniform(-2, 2), DRAW.uniform(-2, 2)] for _ in range(40)]
Y = [[100 + 10 * a, -50 + 4 * b] for a, b in X]


def flat(values):
    return [x for part in values for x in flat(part)] if isinstance(values, list) else [values]


def npy(values):
    shape, part = [], values
    while isinstance(part, list):
        shape, part = [*shape, len(part)], part[0]
    return npy_bytes(shape, flat(values), "d")


def read_npy(path):
    data = path.read_bytes()
    end = 10 + struct.unpack_from("<H", data, 8)[0]
    kind = {"<f4": "f", "<f8": "d"}[ast.literal_eval(data[10:end].decode())["descr"]]
    return array.array(kind, data[end:])


def input_layer(name, settings):
    return f'layer {{ name: "{name}" type: kInput store_conf {{ batchsize: 40 {settings} }} }}\n'


def fit(source, target, width):
    return f"""
      layer {{ name: "fit" type: kInnerProduct srclayers: "{source}"
               innerproduct_conf {{ num_output: {width} }} }}
      layer {{ type: kEuclideanLoss srclayers: ["fit", "{target}"] }}"""


class Predicting(JobTest):
    def save(self, name, values):
        (self.folder / name).write_bytes(npy(values))

    def save_npz(self, name, compression=zipfile.ZIP_DEFLATED, **arrays):
        with zipfile.ZipFile(self.folder / name, "w", compression) as archive:
            for key, values in arrays.items():
                archive.writestr(f"{key}.npy", npy(values))

    def save_csv(self, name, rows):
        (self.folder / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))

    def train_net(self, layers):
        self.job.write_text(JOB % layers)
        self.succeed("train", "job.conf", "--overwrite")

    def rows(self, *arguments):
        run = self.succeed("predict", "job.conf", *arguments)
        return list(csv.reader(io.StringIO(run.stdout)))[1:]

    def assert_predicts(self, expected, *arguments, delta=0.01):
        """Both as CSV and as .npy."""
        self.succeed("predict", "job.conf", *arguments, "--output", "out.npy")
        for got in ([float(cell) for row in self.rows(*arguments) for cell in row[1:]],
                    read_npy(self.folder / "out.npy")):
            for ours, theirs in zip(got, flat(expected), strict=True):
                self.assertAlmostEqual(ours, theirs, delta=delta)


class Units(Predicting):
    def setUp(self):
        super().setUp()
        self.save("x.npy", X)
        self.save("y.npy", Y)
        self.x = input_layer("x", 'path: "x.npy"')

    def test_each_scaling_of_the_targets_is_undone(self):
        self.save("mean.npy", [90, -40])
        self.save("std.npy", [5, 2])
        self.save_csv("y.csv", [["p", "q"], *Y])
        for settings in [
            'path: "y.npy" mean_value: 25 std_value: 50',
            'path: "y.npy" mean_file: "mean.npy" std_file: "std.npy" mean_value: 7'
            ' channel_mean: [2, -5] channel_std: [2, 3]',
            'path: "y.csv" column: ["p", "q"]',
        ]:
            with self.subTest(settings):
                self.train_net(self.x + input_layer("y", settings) + fit("x", "y", 2))
                self.assert_predicts(Y, "--input", "x.npy")

    def test_an_autoencoder_gives_back_its_input_and_a_layer_stays_scaled(self):
        self.train_net(input_layer("y", 'path: "y.npy" channel_mean: [100, -50] '
                                        'channel_std: [10, 4]') + fit("y", "y", 2))
        self.assert_predicts(Y, "--input", "y.npy")
        self.assert_predicts(X, "--input", "y.npy", "--layer", "fit")

    def test_units_follow_the_targets_through_layers_that_move_them(self):
        gather = 'layer { name: "t" type: kGather gather_conf { axis: 1 index: [1] } }'
        reshape = 'layer { name: "t" type: kReshape reshape_conf { shape: [1, 2] } }'
        alike = input_layer("y", 'path: "y.npy" mean_value: -50 std_value: 4')
        unlike = input_layer("y", 'path: "y.npy" channel_mean: [100, -50] channel_std: [10, 4]')
        self.train_net(self.x + unlike + reshape + fit("x", "t", 2))
        self.assert_predicts(Y, "--input", "x.npy")
        self.train_net(self.x + alike + gather + fit("x", "t", 1))
        self.assert_predicts([row[1] for row in Y], "--input", "x.npy")
        self.train_net(self.x + unlike + gather + fit("x", "t", 1))
        self.refuse(["predict", "job.conf", "--input", "x.npy"], "'t'", "units", "--layer fit")

    def test_large_targets_keep_their_digits(self):
        targets = [1_700_000_000 + 100 * a for a, _ in X]
        self.save_csv("d.csv", [["a", "b", "y"],
                                *([*x, y] for x, y in zip(X, targets, strict=True))])
        self.train_net(input_layer("d", 'path: "d.csv" target_column: "y"') + fit("d", "d", 1))
        self.assert_predicts(targets, "--input", "d.csv")


class SeveralInputs(Predicting):
    A, B, Y = [[a] for a, _ in X], [[b] for _, b in X], [[2 * a - b] for a, b in X]
    JOINED = ('layer { name: "both" type: kConcate srclayers: ["a", "b"] '
              'concate_conf { concate_dim: 1 } }' + fit("both", "y", 1))

    def setUp(self):
        super().setUp()
        self.save_npz("all.npz", y=self.Y, b=self.B, a=self.A)
        self.save("a.npy", self.A)
        self.train_net("".join(input_layer(name, 'path: "all.npz"') for name in "yab")
                       + self.JOINED)

    def test_arrays_and_files_are_taken_by_name(self):
        self.save_npz("stored.npz", zipfile.ZIP_STORED, b=self.B, a=self.A)
        self.save_npz("day=7.npz", arr_0=self.A)
        self.save_csv("b.csv", self.B)
        for inputs in (["all.npz"], ["stored.npz"], ["b=b.csv", "a=a.npy"],
                       ["day=7.npz", "b=all.npz"]):
            with self.subTest(inputs):
                self.assert_predicts(self.Y, *(f"--input={word}" for word in inputs))
        self.assert_predicts(self.A, "--input", "a.npy", "--layer", "a")

    def test_a_missing_unknown_or_shorter_input_is_refused(self):
        self.save_npz("lone.npz", a=self.A)
        self.save_npz("more.npz", a=self.A, b=self.B, bb=self.B)
        self.save_npz("short.npz", a=self.A, b=self.B[:7])
        (self.folder / "cut.npz").write_bytes((self.folder / "all.npz").read_bytes()[:-30])
        for inputs, *texts in [
            (["a.npy"], "a, b", "NAME=PATH"),
            (["a=a.npy"], "--input b=PATH"),
            (["a=a.npy", "c=a.npy"], "no input 'c'"),
            (["a=a.npy", "a=a.npy"], "twice"),
            (["a.npy", "all.npz"], "twice"),
            (["a=a.npy", "b=a.npy", "all.npz"], "no input is left"),
            (["lone.npz"], "lone.npz", "'b'"),
            (["a=a.npy", "lone.npz"], "lone.npz", "'b'"),
            (["more.npz"], "no input 'bb'"),
            (["short.npz"], "40 records", "has 7"),
            (["cut.npz"], "cut.npz", "numpy.savez"),
        ]:
            with self.subTest(inputs):
                options = [f"--input={word}" for word in inputs]
                self.refuse(["predict", "job.conf", *options], *texts)


class Samples(Predicting):
    def test_a_skipped_row_puts_no_other_out_of_step(self):
        self.save_csv("d.csv", [["a", "kind", "y"],
                                *([a, "pq"[b > 0], 3 * a + (b > 0)] for a, b in X)])
        self.train_net(input_layer("d", 'path: "d.csv" target_column: "y" missing: kSkip')
                       + fit("d", "d", 1))
        self.save_csv("new.csv", [["a", "kind"], ["NA", "p"], [1, "p"], [1, "r"], [1, "q"]])
        rows = self.rows("--input", "new.csv")
        self.assertEqual([(source, round(float(cell))) for source, cell in rows],
                         [("new.csv:3", 3), ("new.csv:5", 4)])
        self.rows("--input", "new.csv", "--output", "out.npy")
        self.assertEqual([math.isnan(x) for x in read_npy(self.folder / "out.npy")],
                         [True, False, True, False])

    def test_an_answer_that_overflows_is_an_error(self):
        self.save("x.npy", X)
        self.save("y.npy", [[5 * a] for a, _ in X])
        self.train_net(input_layer("x", 'path: "x.npy"') + input_layer("y", 'path: "y.npy"')
                       + fit("x", "y", 1))
        self.save("new.npy", [[1, 1], [3e38, 0]])
        self.refuse(["predict", "job.conf", "--input", "new.npy", "--output", "out.npy"],
                    "record 2", "infinite", status=1)
        self.assertFalse((self.folder / "out.npy").exists())

    def test_an_array_of_another_layout_or_scale_is_refused(self):
        self.job.write_text(self.job.read_text().replace("std_value: 64", "std_value: 255"))
        self.succeed("train", "job.conf")
        predict = ["predict", "job.conf", "--input", "new.npy"]
        self.save("new.npy", [[7] * 32] * 2)
        self.refuse(predict, "each record is 32")
        self.save("new.npy", [[0.5] * 8] * 8)
        self.refuse(predict, "0 to 255", "kOtherScaling")
        self.succeed(*predict, "--set", "allow: kOtherScaling")
        self.save("new.npy", [[127.5] * 8] * 8)
        self.assertEqual(len(self.rows("--input", "new.npy")), 1)


class Outputs(Predicting):
    def test_no_output_replaces_what_the_job_needs(self):
        self.save("mean.npy", [[64] * 8] * 8)
        self.job.write_text(self.job.read_text().replace("mean_value: 64", 'mean_file: "mean.npy"'))
        self.succeed("train", "job.conf")
        last = "stripes/checkpoint/step12.safetensors"
        shutil.copy(self.folder / last, self.folder / "copy.safetensors")
        os.link(self.folder / "test-labels", self.folder / "hard.onnx")
        os.symlink("stripes/metrics.jsonl", self.folder / "soft.onnx")
        os.symlink("stripes", self.folder / "way")
        self.save("new.npy", [[9] * 8] * 8)

        def files():
            return {file: file.read_bytes() for file in self.folder.rglob("*") if file.is_file()}

        before = files()
        for output in [last, "copy.safetensors", "hard.onnx", "soft.onnx", "job.conf", "mean.npy",
                       "train-images", "way/log/driver.log", "way/checkpoint/step13.safetensors",
                       "stripes/checkpoint/best.safetensors"]:
            commands = [["predict", "job.conf", "--input", "new.npy", "--output"],
                        ["convert", "job.conf", "--std"]]
            if output.endswith((".onnx", ".safetensors")):
                commands.append(["export", "job.conf", "--output"])
            for command in commands:
                with self.subTest(command=command[0], output=output):
                    run = lionet(*command, output, cwd=self.folder)
                    self.assertEqual(run.returncode, 2, run.stderr)
                    self.assertIn(f"cannot write {output}", run.stderr)
        self.assertEqual(files(), before)

        for _ in range(2):
            self.rows("--input", "new.npy", "--output", "stripes/out.csv")
            self.run_as_given("export", "job.conf", "--output", "stripes/checkpoint/my.safetensors")

    def test_no_output_replaces_a_file_of_a_data_folder(self):
        (self.folder / "photos/cats").mkdir(parents=True)
        (self.folder / "elsewhere.png").write_bytes(b"kept")
        os.symlink("../../elsewhere.png", self.folder / "photos/cats/linked.png")
        os.symlink("..", self.folder / "photos/cats/loop")
        self.edit_job('"test-images"', '"photos"')
        for output in ("photos/cats/linked.png", "elsewhere.png"):
            run = lionet("convert", "job.conf", "--output", output, cwd=self.folder)
            self.assertEqual(run.returncode, 2, run.stderr)
            self.assertIn(f"cannot write {output}", run.stderr)

    def test_a_closed_pipe_ends_it_in_silence(self):
        (self.folder / "text").write_text("abcd" * 50)
        (self.folder / "text.conf").write_text(JOB.replace("300", "1") % """
          unroll_len: 4
          layer { name: "text" type: kCharRNN char_rnn_conf { path: "text" unroll_len: 4 } }
          layer { name: "next" type: kRNNLabel }
          layer { type: kOneHot srclayers: "text" onehot_conf { vocab_size: 4 } }
          layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 4 } }
          layer { type: kSoftmaxLoss srclayers: ["scores", "next"] }""")
        self.succeed("train", "text.conf")
        self.save("ids.npy", [[0, 1, 2]])
        for command in (["generate", "text.conf", "--prompt", "a", "--length", 2 * 10**9],
                        ["predict", "text.conf", "--input", "ids.npy"]):
            reader, writer = os.pipe()
            os.close(reader)
            # Python ignores SIGPIPE, and the child is left to inherit that.
            run = subprocess.run([LIONET, *self.with_defaults(command)], cwd=self.folder, text=True,
                                 stdout=writer, stderr=subprocess.PIPE, restore_signals=False,
                                 timeout=PATIENCE, check=False)
            os.close(writer)
            self.assertEqual(run.returncode, -signal.SIGPIPE, run.stderr)
            self.assertNotIn("lionet:", run.stderr)


if __name__ == "__main__":
    unittest.main()
