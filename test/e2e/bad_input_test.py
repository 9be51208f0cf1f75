"""Bad input ends with status 2 and one message that says where the fault is and what to change."""

import unittest

from harness import JobTest, write_idx

TRAIN = ["train", "job.conf", "--workers", 2, "--servers", 1]


class BadJobs(JobTest):
    def refuse_edit(self, old, new, *texts):
        self.edit_job(old, new)
        self.refuse(TRAIN, *texts)
        self.refuse(["check", "job.conf"], *texts)
        self.assertFalse((self.folder / "stripes").exists())

    def test_a_misspelt_field(self):
        self.refuse_edit("num_filters", "num_filter", "job.conf:13", "num_filters")

    def test_an_unknown_source(self):
        self.refuse_edit('srclayers: "norm"', 'srclayers: "nrom"', "job.conf:16", "nrom", "'norm'")

    def test_a_window_larger_than_its_map(self):
        self.refuse_edit("kernel: 2", "kernel: 7", "job.conf:16", "'pool'", "`kernel` of 7x7",
                         "6x6")

    def test_mismatched_shapes(self):
        self.refuse_edit("kSoftmaxLoss", "kEuclideanLoss", "job.conf:19", "3 values", "64")

    def test_no_updater(self):
        self.refuse_edit("type: kAdam ", "", "job.conf:5", "`type`", "kSGD")


class BadData(JobTest):
    def test_a_label_out_of_range(self):
        write_idx(self.folder / "train-labels", [101], [0] * 50 + [3] + [0] * 50)
        self.refuse(TRAIN, "train-labels", "record 51", "3")
        self.refuse(["check", "job.conf"], "train-labels", "record 51")

    def test_a_missing_file(self):
        (self.folder / "train-images").unlink()
        self.refuse(TRAIN, "train-images")

    def test_a_missing_mean_file(self):
        self.edit_job("mean_value: 64", 'mean_file: "absent"')
        self.assertEqual(self.refuse(TRAIN, "absent").count("job.conf:"), 1)

    def test_a_truncated_file(self):
        images = self.folder / "test-images"
        images.write_bytes(images.read_bytes()[:-100])
        self.refuse(TRAIN, "test-images", "record 36")

    def test_a_missing_checkpoint(self):
        self.refuse([*TRAIN, "--set", 'checkpoint_path: "nowhere"'], "--set", "nowhere")
        self.refuse(["test", "job.conf"], "no checkpoint")


class BadArguments(JobTest):
    def test_each_is_named(self):
        self.refuse(["trian", "job.conf"], "'train'")
        self.refuse(["train", "absent.conf"], "absent.conf")
        self.refuse(["train", "job.conf", "--wokers", 2], "--wokers")
        self.refuse(["train", "job.conf", "--workers", 0], "--workers")
        self.refuse(["train", "job.conf", "--device", "gpu"], "'gpu'", "cuda")
        self.refuse(["train", "job.conf", "--device", "cuda:99"], "cuda")
        self.refuse(["train", "job.conf", "--precision", "fp8"], "fp8")
        self.refuse(["train", "job.conf", "--plugin", "absent.so"], "absent.so")
        self.refuse(["train", "job.conf", "--set", "cluster { batch_shards: 14 }"], "13 rows")

    def test_a_net_too_large_for_memory_is_refused_before_it_is_allocated(self):
        self.edit_job("num_filters: 5", "num_filters: 2000000000")
        self.refuse(["train", "job.conf"], "does not fit", "No batch size")


if __name__ == "__main__":
    unittest.main()
