"""`lionet devices`, `lionet selftest` and the kernel cache on absent, odd and faulty drivers."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LIONET = os.environ["LIONET"]
FAULTY_DRIVER = Path("test/.libs/faulty_driver.so").resolve()
POCL = Path("/etc/OpenCL/vendors/pocl.icd")
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
SELFTEST = ("selftest", "--device", "opencl")


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.vendors = self.folder / "vendors"
        self.vendors.mkdir()
        (self.vendors / "pocl.icd").write_text(POCL.read_text())
        self.cache = self.folder / "cache"
        (self.folder / "lionet.conf").write_text('cache_dir: "cache"')

    def start(self, *words, program=LIONET, fault="", **variables):
        variables |= {
            "OCL_ICD_VENDORS": str(self.vendors),
            "LIONET_CONF": str(self.folder / "lionet.conf"),
            "CUDA_VISIBLE_DEVICES": "",
        }
        if fault:
            asan = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
            variables |= {
                "LD_PRELOAD": str(FAULTY_DRIVER),
                "DRIVER_FAULT": fault,
                "ASAN_OPTIONS": asan,
            }
        return subprocess.Popen(
            [program, *words],
            env=os.environ | variables,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def finish(self, process, status, *texts):
        output = " ".join(process.communicate()[0].split())
        self.assertEqual(process.returncode, status, output)
        for text in texts:
            self.assertIn(text, output)
        return output


class Platforms(Case):
    CAUSES = ("ICD", "`render` group", "RUSTICL_ENABLE")

    def test_none(self):
        (self.vendors / "pocl.icd").unlink()
        self.finish(self.start("devices"), 0, "no platform", *self.CAUSES, "auto picks cpu")
        self.finish(self.start(*SELFTEST), 2, "no platform", *self.CAUSES)

    def test_an_empty_one(self):
        process = self.start(*SELFTEST, POCL_DEVICES="none")
        self.finish(process, 2, "there is no OpenCL device", *self.CAUSES)

    @unittest.skipUnless(OCLGRIND.exists(), "needs Oclgrind")
    def test_two_of_which_one_may_be_empty(self):
        (self.vendors / "oclgrind.icd").write_text(str(OCLGRIND))
        self.finish(self.start("devices"), 0, "opencl:1", "Oclgrind", "Portable Computing")
        for device in ("opencl:0", "opencl:1"):
            self.finish(self.start("selftest", "--device", device, "--op", "Crop"), 0, device)
        output = self.finish(self.start("devices", POCL_DEVICES="none"), 0, "opencl:0 (Oclgrind")
        self.assertNotIn("opencl:1", output)

    def test_auto_passes_over_a_cpu_device(self):
        self.finish(self.start("devices"), 0, "opencl:0", "auto picks cpu")

    def test_a_gpu_beside_a_cpu_shows_true_values_and_is_picked(self):
        self.finish(
            self.start("devices", fault="large_gpu", POCL_DEVICES="basic pthread"),
            0,
            "opencl:1 (Pitcairn) type GPU memory 64.0 GiB largest allocation 2.1 GiB",
            "clock 600 MHz",
            "buffer alignment 256 B",
            "auto picks opencl:1 (Pitcairn)",
        )

    def test_an_unusable_gpu_is_passed_over(self):
        alone = {"fault": "old_gpu", "POCL_DEVICES": "basic pthread"}
        self.finish(self.start("devices", **alone), 0, "unusable", "auto picks cpu")
        self.finish(self.start(*SELFTEST, **alone), 2, "opencl:1 (Pitcairn) cannot be used")
        beside = {"fault": "old_gpu", "POCL_DEVICES": "basic pthread pthread"}
        self.finish(self.start("devices", **beside), 0, "unusable", "auto picks opencl:2")
        self.finish(self.start(*SELFTEST, "--op", "Crop", **beside), 0, "opencl:2 (Pitcairn)")

    def test_an_index_past_the_last(self):
        self.finish(self.start("selftest", "--device", "opencl:7"), 2, "no device opencl:7")

    def test_an_old_device_is_listed_and_refused(self):
        self.finish(self.start("devices", fault="old"), 0, "unusable")
        self.finish(self.start(*SELFTEST, fault="old"), 2, "OpenCL C 1.1", "needs OpenCL C 1.2")


class Cache(Case):
    COMMAND = (*SELFTEST, "--op", "Crop")

    def entries(self):
        return {path: path.stat().st_mtime_ns for path in self.cache.rglob("*") if path.is_file()}

    def test_workers_that_start_together_leave_a_second_run_nothing_to_compile(self):
        self.finish(self.start(*self.COMMAND, fault="no_compiler"), 1, "crashed")
        for process in [self.start(*self.COMMAND) for _ in range(3)]:
            self.finish(process, 0)
        entries = self.entries()
        self.assertEqual([path.suffix for path in entries], [".bin"] * 2)
        empty = str(self.folder / "pocl")
        self.finish(self.start(*self.COMMAND, fault="no_compiler", POCL_CACHE_DIR=empty), 0)
        self.assertEqual(self.entries(), entries)

    def test_corrupt_entries_are_rebuilt(self):
        self.finish(self.start(*self.COMMAND), 0)
        cut, changed = self.entries()
        cut.write_bytes(cut.read_bytes()[:1000])
        changed.write_bytes(changed.read_bytes()[:-500] + b"\xff" * 500)
        self.finish(self.start(*self.COMMAND), 0)
        self.finish(self.start(*self.COMMAND, fault="no_compiler"), 0)

    def test_entries_that_the_driver_refuses_are_rebuilt(self):
        self.finish(self.start(*self.COMMAND), 0)
        before = self.entries()
        self.finish(self.start(*self.COMMAND, fault="refuses_binaries"), 0)
        self.assertFalse(before.items() & self.entries().items())

    def test_a_folder_that_cannot_be_made(self):
        self.cache.write_text("a file")
        self.finish(self.start(*self.COMMAND), 0)


class Faults(Case):
    def check_spoilt(self, fault, *texts):
        """Every case of Lrn fails, and those of the op after it still run."""
        words = (*SELFTEST, "--op", "Lrn", "--op", "LabelRank")
        process = self.start(*words, fault=fault)
        self.finish(process, 1, "FAIL Lrn 0 of", "PASS LabelRank", "FAIL: 2 of", *texts)

    def test_a_crash(self):
        self.check_spoilt("crash", "odd: the process crashed: Aborted")

    def test_a_compile_error(self):
        self.check_spoilt("rejects", "cannot compile the kernel 'lrn'", "not today")

    def test_zeros(self):
        self.check_spoilt("zeros", "is all zeros")

    def test_nans(self):
        self.check_spoilt("nans", "nan, not")

    def test_a_hang(self):
        process = self.start(*SELFTEST, "--op", "Lrn", "--timeout", "2", fault="hang")
        self.finish(process, 1, "FAIL Lrn 0 of", "three_quarters: the process hung")

    def test_a_crash_on_opening(self):
        process = self.start(*SELFTEST, fault="crash_on_opening")
        self.finish(process, 1, "while opening the device, the process crashed")

    def test_kernels_that_allow_smaller_groups_than_the_device(self):
        process = self.start(*SELFTEST, "--op", "Crop", "--op", "LabelRank", fault="small_kernels")
        self.finish(process, 0, "PASS: 4 of 4")

    @unittest.skipUnless(OCLGRIND.exists(), "needs Oclgrind")
    def test_every_kernel_with_64_bit_indices(self):
        (self.vendors / "pocl.icd").write_text(str(OCLGRIND))
        tiny = "--gtest_filter=OpTable*/opencl_tiny_*"
        process = self.start(tiny, program=os.environ["LIONET_TEST"], fault="wide_indices")
        self.assertNotIn("SKIPPED", self.finish(process, 0, "Oclgrind"))


if __name__ == "__main__":
    if not POCL.exists():
        print("needs PoCL")
        sys.exit(77)
    unittest.main()
