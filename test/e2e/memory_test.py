"""The driver holds no model, frozen weights are only their bytes, and `check` knows each peak."""

import re
import unittest
from pathlib import Path

from disturbed import DisturbedTest, kill, once
from drill import digests
from harness import DEVICE, has_sanitizers, skip_script, write_idx

MIB = 1 << 20
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30}
ADAMW = "updater { type: kAdamW learning_rate { type: kFixed base_lr: 0.0001 } }"


def job(layers, updater=ADAMW, shape="64", batch=2):
    return f"""train_steps: 3 disp_freq: 1 {updater} neuralnet {{
      layer {{ name: "data" type: kInput store_conf {{ path: "train-images"
              label_path: "train-labels" shape: {shape} batchsize: {batch} std_value: 255 }} }}
      {layers}
      layer {{ name: "head" type: kInnerProduct innerproduct_conf {{ num_output: 3 }} }}
      layer {{ name: "loss" type: kSoftmaxLoss srclayers: ["head", "data"] }} }}"""


def dense(width, count, settings=""):
    """A layer that widens the input, and then `count` of width x width weights."""
    return "".join(f'layer {{ name: "fc{i}" type: kInnerProduct {settings} '
                   f"innerproduct_conf {{ num_output: {width} }} }} " for i in range(count + 1))


class Memory(DisturbedTest):
    def measure(self, workspace, options, *callbacks):
        """Trains, and returns each process's peak of resident memory, by its name."""
        peaks = {}

        def note(point):
            # When the first process comes to its end, all are still there.
            if point.place == "exit":
                for process in self.processes(workspace):
                    peak = self.peak(process["pid"])
                    name = process["role"] + f" {process['rank']}" * (process["role"] != "driver")
                    peaks[name] = max(peak, peaks.get(name, 0))

        self.disturb(workspace, options, note, *callbacks)
        return peaks

    @staticmethod
    def peak(pid):
        try:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        except OSError:
            return 0
        return int(found[1]) << 10 if found else 0

    def predicted(self, options):
        table = self.succeed("check", "job.conf", *options).stdout.split("\nmemory")[1]
        peaks = {}
        for role, first, last, size, unit in re.findall(
                r"^(driver|worker|server) (\d*)(?: to (\d+))? +([\d.]+) (\w+)", table, re.M):
            ranks = [f" {i}" for i in range(int(first), int(last or first) + 1)] if first else [""]
            peaks |= {role + rank: float(size) * UNITS[unit] for rank in ranks}
        return peaks

    def assert_predicted(self, peaks, options):
        predicted = self.predicted(options)
        self.assertEqual(predicted.keys(), peaks.keys())
        for name, peak in peaks.items():
            self.assertAlmostEqual(predicted[name] / peak, 1, delta=0.15,
                                   msg=f"{name} took {peak / MIB:.0f} MiB")

    def test_the_driver_stays_small_through_a_checkpoint_a_resume_and_a_servers_death(self):
        self.job.write_text(job(dense(4096, 3)))
        options = ["--servers", 1, "--set", "checkpoint_freq: 2 checkpoint_after: 2"]
        first = self.measure("run", options)
        self.assert_predicted(first, options)
        whole = digests(self.folder / "run")[3]
        (self.folder / "run/checkpoint/step3.safetensors").unlink()
        second = self.measure("run", [*options, "--resume"], once("update", 2, kill))
        self.assertIn("going on from step 2\n", self.said)
        self.assertEqual(digests(self.folder / "run")[3], whole)
        self.assertLess(max(first["driver"], second["driver"]), 200 * MIB)

    def test_frozen_weights_have_no_gradient_no_updater_state_and_no_traffic(self):
        self.job.write_text(job(dense(4096, 3, "frozen: true")))
        options = ["--workers", 2]
        peaks = self.measure("run", options)
        self.assert_predicted(peaks, options)
        self.assertLess(max(peaks["worker 0"], peaks["worker 1"]), 520 * MIB)
        self.assertLess(peaks["driver"], 200 * MIB)
        for line in self.metrics("run", "train")[1:]:
            self.assertLess(line["bytes_per_step"], 1e6)
        table = self.succeed("check", "job.conf").stdout
        self.assertRegex(table, r"parameters +50622467\ntrainable +12291\n")
        self.assertIn("the last layer 2 more times, from fc2 to fc3", table)

    def test_check_knows_a_job_whose_memory_is_its_batch_and_its_data(self):
        write_idx(self.folder / "train-images", [10000, 64, 64], bytes(range(250)) * (40 * 64 * 64))
        write_idx(self.folder / "train-labels", [10000], [0, 1] * 5000)
        block = ("layer { type: kConvolution "
                 "convolution_conf { num_filters: 16 kernel: 3 pad: 1 } }"
                 "layer { type: kReLU } ")
        sgd = "updater { type: kSGD learning_rate { type: kFixed base_lr: 0.001 } }"
        self.job.write_text(job(block * 3, sgd, "[1, 64, 64]", 128))
        self.assert_predicted(self.measure("run", []), [])

    def test_check_knows_workers_that_host_servers(self):
        self.job.write_text(job(dense(2048, 4)))
        options = ["--workers", 2]
        self.assert_predicted(self.measure("run", options), options)


if __name__ == "__main__":
    if DEVICE != "cpu" or has_sanitizers():
        skip_script("resident memory tells what a job needs only on the CPU, without sanitizers")
    unittest.main()
