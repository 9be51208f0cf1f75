"""Held out stays held out, and `lionet test --input` scores a whole file."""

import os
import random
import unittest

from harness import JobTest, write_npy, write_stripes
from sample_data import write_photos
from table_jobs import TableTest, rows, store


class Table(TableTest):
    def test_another_seed_moves_no_row(self):
        self.train("job", "--set", "seed: 7")
        wanted = (30, 20, round(self.metrics("job", "test")[0]["loss"], 5))
        self.assertEqual(self.scored(), wanted)
        self.assertEqual(self.scored("job.conf", "--set", "seed: 8"), wanted)
        self.train("job", "--resume", "--set", "seed: 9")
        self.assertEqual(self.scored(), wanted)

    def test_the_same_rows_are_tested_after_any_change_of_order(self):
        self.train("job")
        wanted = self.scored()
        for lines in (self.rows[::-1], sorted(self.rows), self.rows + rows(1, seed=1),
                      rows(50, seed=2) + self.rows):
            self.write_table(lines)
            self.assertEqual(self.scored(), wanted)

    def test_a_resume_on_sorted_rows_trains_on_none_that_is_held_out(self):
        self.train("job")
        self.write_table(sorted(self.rows))
        self.train("job", "--resume", "--steps", 60)
        wanted = self.scored()
        self.assertAlmostEqual(wanted[2], self.metrics("job", "test")[-1]["loss"], 4)
        self.write_table(self.rows)
        first = ["job.conf", "--checkpoint", "job/checkpoint/step30.safetensors"]
        self.assertEqual(self.scored(*first)[2], round(self.metrics("job", "test")[0]["loss"], 5))
        self.assertEqual(self.scored(), wanted)

    def test_a_resume_takes_rows_that_were_edited_in_place(self):
        self.train("job")
        self.write_table(["0.5" + row[row.index(","):] for row in self.rows[:30]] + self.rows[30:])
        self.train("job", "--resume", "--steps", 31)
        self.assertEqual(self.scored()[1], 20)

    def test_a_job_that_starts_from_these_weights_keeps_the_split(self):
        self.train("first", "--set", "seed: 7", *store("standardize: false"))
        self.write_table(rows(30, seed=1) + self.rows)
        self.train("second", "--steps", 0, *store("standardize: false"),
                   "--set", 'checkpoint_path: "first/checkpoint/step30.safetensors"')
        (first,), (second,) = self.metrics("first", "test"), self.metrics("second", "test")
        self.assertEqual(second["samples"], 20)
        self.assertAlmostEqual(first["loss"], second["loss"], 5)

    def test_a_run_keeps_the_random_split_that_it_began_with(self):
        self.train("job", *store("split: kRandom"))
        wanted = self.scored()
        self.train("job", "--resume")
        self.assertEqual(self.scored(), wanted)
        self.train("stratified", "--steps", 0)
        self.train("random", "--steps", 0, *store("split: kRandom"))
        self.assertNotEqual(self.scored("stratified"), self.scored("random"))

    def test_other_data_or_another_fraction_is_refused(self):
        self.train("job")
        self.write_table(rows(100, seed=1), "other.csv")
        self.refuse(["test", "job.conf", *store('path: "other.csv"')], "hold_out", "--input")
        self.refuse(["test", "job.conf", *store("hold_out: 0.5")], "`hold_out: 0.2`")
        self.train("all", *store("hold_out: 0"))
        self.refuse(["test", "job.conf", "--workspace", "all", *store("hold_out: 0.2")],
                    "`hold_out: 0`")

    def test_input_scores_each_row_once(self):
        self.train("job", "--set", "test_steps: 1")
        self.write_table(self.rows[:37], "head.csv")
        self.write_table(self.rows[37:], "tail.csv")
        head, tail, whole = (self.scored("job", "--input", name, "--workers", 2)
                             for name in ("head.csv", "tail.csv", "table.csv"))
        self.assertEqual((head[1], tail[1], whole[1]), (37, 63, 100))
        self.assertAlmostEqual(0.37 * head[2] + 0.63 * tail[2], whole[2], 4)

    def test_input_serves_a_job_without_a_test_and_without_its_data(self):
        self.edit_job("hold_out: 0.2", "")
        self.edit_job("type: kInput", "type: kInput include: kTrain")
        self.train("job")
        (self.folder / "table.csv").rename(self.folder / "moved.csv")
        self.assertEqual(self.scored("job.conf", "--input", "moved.csv")[1], 100)
        self.refuse(["test", "job.conf", "--input", "table.csv"], "no such file")


class OtherData(TableTest):
    def test_paired_arrays_are_followed_together(self):
        x = [random.Random(row).random() for row in range(50)]
        y = [row % 2 for row in range(50)]

        def write(step):
            write_npy(self.folder / "x.npy", [50, 1], x[::step])
            write_npy(self.folder / "y.npy", [50, 1], y[::step])

        self.job.write_text("""name: "job" train_steps: 5
            updater { type: kSGD learning_rate { type: kFixed } }
            neuralnet {
              layer { name: "y" type: kInput
                      store_conf { path: "y.npy" batchsize: 5 hold_out: 0.2 } }
              layer { name: "x" type: kInput
                      store_conf { path: "x.npy" batchsize: 5 hold_out: 0.2 } }
              layer { name: "fit" type: kInnerProduct innerproduct_conf { num_output: 1 } }
              layer { type: kEuclideanLoss srclayers: ["fit", "y"] } }""")
        write(1)
        self.train("job")
        wanted = self.scored()
        write(-1)
        self.assertEqual(self.scored(), wanted)
        self.assertEqual(self.scored("job", "--input", "x=x.npy", "--input", "y=y.npy")[1], 50)
        self.refuse(["test", "job", "--input", "x.npy"], "NAME=PATH")

    def test_an_added_image_joins_no_test(self):
        write_photos(self.folder / "photos")
        self.edit_job('path: "table.csv" label_column: "y"',
                      'path: "photos" shape: [3, 8, 8] std_value: 255')
        self.train("job", "--steps", 3)
        wanted = self.scored()
        image = next((self.folder / "photos").glob("*/*.png"))
        image.with_name("0-first.png").write_bytes(image.read_bytes())
        self.assertEqual(self.scored(), wanted)

    def test_a_large_folder_resumes_without_its_corrupt_image(self):
        write_photos(self.folder / "photos")
        self.edit_job('path: "table.csv" label_column: "y"',
                      'path: "photos" shape: [3, 8, 8] std_value: 255')
        images = sorted((self.folder / "photos").glob("*/*.png"))
        for image in images:
            os.truncate(image, 300 * 2**20 // len(images))  # Sparse, and past what is checked.
        self.train("job", "--steps", 1)
        samples = self.metrics("job", "test")[0]["samples"]
        images[0].unlink()
        self.train("job", "--resume", "--steps", 2)
        self.assertIn(self.metrics("job", "test")[-1]["samples"], (samples, samples - 1))

    def test_a_text_must_stay_as_it_was(self):
        text = "".join(random.Random(0).choices("abc \n", k=2000))
        (self.folder / "text.txt").write_text(text)
        (self.folder / "new.txt").write_text("ab" * 20 + "a")
        self.job.write_text("""name: "job" train_steps: 2
            updater { type: kSGD learning_rate { type: kFixed } }
            neuralnet { unroll_len: 4
              layer { type: kCharRNN
                      char_rnn_conf { path: "text.txt" unroll_len: 4 hold_out: 0.1 } }
              layer { type: kRNNLabel }
              layer { type: kEmbedding embedding_conf { vocab_size: 5 feature_dim: 4 } }
              layer { type: kInnerProduct innerproduct_conf { num_output: 5 } }
              layer { type: kSoftmaxLoss } }""")
        self.train("job")
        (self.folder / "text.txt").write_text(text[1000:] + text[:1000])
        self.refuse(["test", "job.conf"], "text.txt differs", "hold_out")
        (self.folder / "text.txt").unlink()
        self.assertEqual(self.scored("job.conf", "--input", "new.txt")[1], 10)


class Labels(JobTest):
    def test_input_takes_a_file_of_labels(self):
        self.train("stripes")
        write_stripes(self.folder, "new", 11)
        self.refuse(["test", "job.conf", "--input", "new-images"], "--labels")
        run = self.succeed("test", "job.conf", "--input", "new-images", "--labels", "new-labels")
        self.assertIn('"samples":11', run.stdout)


if __name__ == "__main__":
    unittest.main()
