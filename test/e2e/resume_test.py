"""The order of training, and what a resume means under other settings."""

import shutil
import statistics
import unittest

from harness import SOURCE_DIR, largest_difference, read_checkpoint
from sample_data import write_photos
from table_jobs import OrderTest, TableTest, store

IN_ORDER = list(range(40)) * 2


class Order(OrderTest):
    def test_only_singas_layers_on_singas_formats_keep_the_files_order(self):
        idx = 'path: "numbers.idx" label_path: "labels.idx"'
        for kind, settings, shuffles in [
                ("kInput", idx, True), ("kInput", 'path: "numbers.csv"', True),
                ("kRecordInput", idx, True), ("kCSVInput", 'path: "numbers.csv"', False),
                ("kInput", idx + " shuffle: false", False)]:
            with self.subTest(kind=kind, settings=settings):
                self.write_job(kind, settings)
                self.train("job", "--overwrite")
                self.assertEqual(self.seen() != IN_ORDER, shuffles)
                self.assertEqual(sorted(self.seen()[:40]), list(range(40)))

    def test_an_evaluation_is_in_the_files_order(self):
        self.train("job")
        (self.folder / "seen.csv").unlink()
        self.succeed("test", "job.conf", "--input", "numbers.idx", "--labels", "labels.idx")
        self.assertEqual(self.seen(), list(range(40)))

    def test_a_run_keeps_its_order(self):
        self.train("job", "--steps", 5, *store("shuffle: false"))
        self.train("job", "--resume")
        self.assertEqual(self.seen()[-60:], IN_ORDER[20:])

    def test_another_batch_goes_on_from_the_same_sample_to_the_same_end(self):
        self.train("whole")
        stream = self.seen()
        self.train("job", "--steps", 5)
        self.train("job", "--resume", "--steps", 8, "--batch", 10)
        self.assertEqual(self.seen()[-30:], stream[20:50])
        self.train("job", "--resume", "--batch", 2, "--workers", 1)
        self.assertEqual(self.seen()[-30:], stream[50:])
        self.assertEqual(self.checkpoint_steps("job")[-1], 8 + 15)

    def test_epochs_count_the_groups_that_really_run(self):
        self.train("job", "--workers", 1, "--set", "cluster { nworker_groups: 2 }")
        self.assertEqual(len(self.seen()), 80)


class Resume(TableTest):
    def first_update(self, workspace, step):
        """The median size of that step's update of the first layer, over the rate."""
        before, after = (self.checkpoint(workspace, at)["hidden.weight"] for at in (step, step + 1))
        return statistics.median(abs(a - b) for a, b in zip(before, after, strict=True)) / 0.01

    def test_adamw_counts_its_own_updates(self):
        frozen = 'neuralnet { layer { name: "hidden" frozen: true } }'
        for name, before in [("sgd", "updater { type: kSGD }"), ("frozen", frozen),
                             ("rms", "updater { type: kRMSProp rmsprop_conf { rho: 0.9 } }")]:
            with self.subTest(name):
                self.train(name, "--set", before)
                shutil.copytree(self.folder / name, self.folder / f"{name}-once")
                self.train(name, "--resume", "--steps", 31)
                self.assertAlmostEqual(self.first_update(name, 30), 1, 3)
                self.assertEqual(self.train(name, "--resume", "--steps", 35),
                                 self.train(f"{name}-once", "--resume", "--steps", 35))

    def test_adamw_counts_from_a_jobs_first_step(self):
        self.train("job", "--steps", 501, "--set",
                   "step: 500 checkpoint_freq: 1 checkpoint_after: 500")
        self.assertAlmostEqual(self.first_update("job", 500), 1, 3)

    def test_a_jump_of_the_rate_and_a_start_from_nothing_are_told(self):
        cosine = ["job.conf", "--resume", "--set", "updater { learning_rate { type: kCosine } }"]
        self.assertIn("starts afresh", self.succeed("train", *cosine).stderr)
        said = self.succeed("train", *cosine, "--steps", 60).stderr
        self.assertIn("at step 30, the learning rate jumps from 0 to 0.005", said)
        self.assertNotIn("afresh", said)

    def test_an_unchanged_job_resumes_without_a_word_of_change(self):
        self.train("job", "--set", "checkpoint_freq: 10")
        said = self.succeed("train", "job.conf", "--resume", "--set", "checkpoint_freq: 10",
                            "--workspace", "job",
                            "--checkpoint", "job/checkpoint/step10.safetensors").stderr
        self.assertNotRegex(said, "Changed|changed|In the job|Warning")

    def test_an_edited_value_is_told_and_the_units_stay(self):
        self.edit_job("hold_out: 0.2", "")
        self.train("job")
        before = self.predicted().splitlines()[2:]
        self.write_table(["900,0,0,a", *self.rows[1:]])
        self.assertIn("Changed: the training data",
                      self.succeed("train", "job.conf", "--resume").stderr)
        self.assertEqual(self.predicted().splitlines()[2:], before)

    def test_a_released_run_without_shuffle_resumes_in_the_files_order(self):
        """Lionet 0.1.0 wrote both checkpoints, in one run of this job with `checkpoint_freq: 4`."""
        stored = SOURCE_DIR / "test/e2e/format1"
        shutil.copy(stored / "table.csv", self.folder)
        self.job.write_text((stored / "table.conf").read_text().replace("shuffle: true", ""))
        self.train("job", "--resume", "--checkpoint", stored / "in-order/step4.safetensors")
        self.assertLess(largest_difference(
            self.checkpoint("job"), read_checkpoint(stored / "in-order/step8.safetensors")), 1e-5)
        with (self.folder / "table.csv").open("a") as table:
            table.write("".join((stored / "table.csv").read_text().splitlines(True)[1:4]))
        self.refuse(["test", "job.conf", "--checkpoint", stored / "in-order/step8.safetensors"],
                    "table.csv differs")

    def test_a_released_run_goes_on_without_the_formats_that_it_did_not_read(self):
        """Lionet 0.1.0 wrote both checkpoints, in one run on these photos."""
        stored = SOURCE_DIR / "test/e2e/format1/photos"
        write_photos(self.folder / "photos")
        for name in ("class0/a.webp", "class1/b.bmp", "class2/c.tiff"):
            (self.folder / "photos" / name).write_bytes(b"not read")
        shutil.copyfile(stored / "job.conf", self.job)
        self.train("job", "--resume", "--checkpoint", stored / "step2.safetensors", "--steps", 3)
        self.assertLess(largest_difference(self.train("job", "--resume"),
                                           read_checkpoint(stored / "step4.safetensors")), 1e-5)

    def test_a_released_model_finds_its_padding_as_it_did(self):
        """Lionet 0.1.0 trained it for a step on these ids, and gave answers.csv."""
        stored = SOURCE_DIR / "test/e2e/format1/padding"
        (self.folder / "ids.csv").write_text("0,0,0,1,2\n1,3,0,2,1\n")
        shutil.copyfile(stored / "job.conf", self.job)
        self.train("job", "--resume", "--checkpoint", stored / "step1.safetensors")
        (self.folder / "new.csv").write_text("0,0,1,2\n")
        ours = self.succeed("predict", "job.conf", "--input", "new.csv", "--top", 1).stdout
        self.assertAlmostEqual(*(float(text.rpartition(",")[2])
                                 for text in (ours, (stored / "answers.csv").read_text())), 4)


if __name__ == "__main__":
    unittest.main()
