"""A process dies, freezes or stalls at a chosen moment, and the job ends as if it had not."""

import os
import re
import shutil
import signal
import time
import unittest
from unittest import mock

from disturbed import FIVE_SHARDS, SEPARATE, DisturbedTest, kill, once, recovery
from harness import DEVICE, JobTest, write_idx

CLIPPED = ["--set", "updater { clip_norm: 0.5 }"]


class Recovery(DisturbedTest):
    def test_a_lost_worker_costs_only_the_step_in_flight(self):
        calm = self.train("calm", *FIVE_SHARDS)
        for number, how in [(signal.SIGKILL, "was killed by signal 9"),
                            (signal.SIGSTOP, "was frozen for 0.2 s")]:
            with self.subTest(number.name):
                before = []

                def strike(process, number=number, before=before):
                    before += self.processes(number.name)
                    process.send(number)

                fault = once("push", 7, strike)
                options = [*SEPARATE, *recovery("freeze_seconds: 0.2")]
                said = self.disturb(number.name, options, fault)
                self.assertRegex(said, rf"worker \d \(pid {fault.struck[0]}\) {how}")
                self.assertIn("going on from step 7\n", said)
                replaced = [old["pid"] for old, new in
                            zip(before, self.processes(number.name), strict=True) if old != new]
                self.assertEqual(replaced, fault.struck)
                self.assertEqual(self.checkpoint(number.name), calm)

    def test_a_worker_that_dies_after_its_last_gradient_leaves_no_gap(self):
        self.keep_a_ledger()
        calm, seen = self.train("calm", *FIVE_SHARDS), self.ledger()

        def kill_once_it_has_left(process):
            time.sleep(0.2)
            kill(process)

        self.disturb("run", SEPARATE, once("step", 4, kill_once_it_has_left))
        self.assertEqual((self.checkpoint("run"), self.ledger()), (calm, seen))
        self.assertEqual([line["step"] for line in self.metrics("run", "train")], [0, 4, 8, 11])

    def test_sigterm_to_one_worker_has_it_replaced(self):
        def terminate(point):
            if point.place == "push" and point.step == 7 and not terminate.struck:
                terminate.struck.append(point.process.pid)
                point.process.send(signal.SIGTERM)
            return "hold" if point.place == "evaluate" and "SIGTERM" not in self.said else None
        terminate.struck = []

        def release():
            if "SIGTERM" in self.said and not release.done:
                release.done = True
                for process in self.points.living():
                    process.release()
        release.done = False

        said = self.disturb("run", SEPARATE, terminate, idle=release)
        self.assertRegex(said, r"worker \d was sent SIGTERM")
        self.assertEqual(self.checkpoint("run"), self.train("calm", *FIVE_SHARDS))

    def test_a_lost_server_goes_back_to_the_newest_checkpoint(self):
        self.keep_a_ledger()
        options = ["--steps", 20, "--set", "checkpoint_freq: 6", *CLIPPED]
        calm = self.train("calm", *FIVE_SHARDS, *options)
        seen = self.ledger()
        for name, topology in [("separate", SEPARATE), ("hosted", ["--workers", 2, *FIVE_SHARDS])]:
            with self.subTest(name):
                # The step that leads to a checkpoint waits until the one before is on disk.
                said = self.disturb(name, [*topology, *options], once("update", 11, kill))
                self.assertIn("going on from step 6\n", said)
                self.assertEqual(self.checkpoint(name), calm)
                self.assertEqual(self.checkpoint_steps(name), [0, 6, 12, 18, 20])
                self.assertEqual([line["step"] for line in self.metrics(name, "train")],
                                 [0, 4, 8, 12, 16, 19])
                self.assertEqual(self.ledger(), seen)

    def test_going_back_to_the_start_clears_the_surviving_servers_updater_state(self):
        calm = self.train("calm", *FIVE_SHARDS)
        said = self.disturb("hosted", ["--workers", 2, *FIVE_SHARDS], once("update", 5, kill))
        self.assertIn("going on from step 0\n", said)
        self.assertEqual(self.checkpoint("hosted"), calm)

    def test_frozen_weights_come_back_from_a_file_that_has_lost_its_name(self):
        start = self.train("start", "--steps", 3)
        self.edit_job('name: "conv"', 'name: "conv" frozen: true')
        source = self.folder / "source.safetensors"
        split = ["--workers", 2, "--set", "neuralnet { partition_dim: 1 }"]

        def remove_and_kill(process):
            source.unlink()
            kill(process)

        for name, topology in [("separate", SEPARATE), ("split", split)]:
            with self.subTest(name):
                shutil.copy(self.folder / "start/checkpoint/step3.safetensors", source)
                options = [*topology, "--set", f'checkpoint_path: "{source}"']
                calm = self.train(f"{name}-calm", *options)
                self.disturb(name, options, once("step", 7, remove_and_kill))
                self.assertEqual(self.checkpoint(name), calm)
                self.assertEqual(calm["conv.weight"], start["conv.weight"])

    def test_a_checkpoint_that_is_damaged_under_the_job_is_not_loaded(self):
        def damage_and_kill(process):
            with open(self.folder / "run/checkpoint/step6.safetensors", "r+b") as file:
                file.seek(-4, os.SEEK_END)
                file.write(b"\1\2\3\4")
            kill(process)

        options = ["--set", "checkpoint_freq: 6"]
        said = self.disturb("run", options, once("step", 11, damage_and_kill), status=2)
        self.assertRegex(said.splitlines()[-1], "step6.safetensors has been changed or damaged")
        self.assertEqual(self.train("run", "--resume", *options), self.train("calm"))

    def test_a_lone_worker_and_a_partitioned_job_recover(self):
        split = ["--workers", 2, "--set", "neuralnet { partition_dim: 1 }", *CLIPPED]
        for name, options in [("lone", []), ("split", split)]:
            with self.subTest(name):
                options = [*options, "--set", "checkpoint_freq: 5"]
                self.disturb(name, options, once("step", 7, kill))
                self.assertEqual(self.checkpoint(name), self.train(f"{name}-calm", *options))

    def test_a_death_in_the_closing_test_or_at_the_exit_changes_nothing(self):
        self.train("calm", *FIVE_SHARDS)
        self.disturb("run", SEPARATE, once("evaluate", 0, kill), once("exit", 0, kill))
        self.assertEqual(self.checkpoint("run"), self.checkpoint("calm"))
        (ours,), (calm,) = self.metrics("run", "test"), self.metrics("calm", "test")
        self.assertEqual((ours["samples"], ours["accuracy"]), (37, calm["accuracy"]))

    def test_asynchronous_jobs_recover(self):
        groups = "nworker_groups: 2 server_worker_separate: true"
        for name, cluster in [("downpour", f"{groups} max_staleness: 1"),
                              ("hogwild", f"{groups} nserver_groups: 2"),
                              ("local", f"{groups} local_sgd {{ steps: 5 }}")]:
            with self.subTest(name):
                options = ["--steps", 90, "--set", f"checkpoint_freq: 20 cluster {{ {cluster} }}"]
                said = self.disturb(name, options, once("step", 30, kill), once("update", 70, kill))
                self.assertEqual(said.count("Recovering"), 2, said)
                self.assertEqual(self.checkpoint_steps(name), [0, 20, 40, 60, 80, 90])
                self.assertGreater(self.metrics(name, "test")[0]["accuracy"], 0.9)

    @unittest.skipUnless(DEVICE == "cuda", "NCCL needs TEST_DEVICE=cuda")
    @mock.patch.dict(os.environ, LIONET_NCCL_SHARE_GPU="1")
    def test_an_nccl_job_recovers_from_a_checkpoint(self):
        options = ["--workers", 2, "--set", "checkpoint_freq: 5 cluster { exchange: kNccl }"]
        self.disturb("run", options, once("step", 7, kill))
        self.assertEqual(self.checkpoint("run"), self.train("calm", *options))

    def test_one_that_always_fails_ends_the_job_with_its_own_error(self):
        def always(point):
            if point.place == "update" and point.step == 3:
                point.process.send(signal.SIGSEGV)
                point.process.ends_within(60)

        options = ["--servers", 1, *recovery("max_restarts: 2 forget_seconds: 1000")]
        last = self.disturb("run", options, always, status=1).splitlines()[-1]
        self.assertRegex(last, r"^lionet: server 0 \(pid \d+\) (was killed by signal 11|exited).* "
                               r"\(near step \d, after 2 restarts\)$")

    def test_failures_fade_as_training_goes_on(self):
        faults = [once("step", step, kill) for step in (20, 40, 60)]
        self.disturb("run", ["--servers", 1, "--steps", 70,
                             *recovery("max_restarts: 1 forget_seconds: 1e-6")], *faults)

    def test_a_stalled_process_is_named_with_its_host_and_step(self):
        def stall(point):
            return "hold" if point.place == "update" and point.step == 6 else None

        options = ["--servers", 1, *recovery("max_restarts: 0 wait_seconds: 4")]
        last = self.disturb("run", options, stall, status=1).splitlines()[-1]
        self.assertRegex(last, rf"^lionet: server 0 on host {re.escape(os.uname().nodename)} has "
                               r"kept the job waiting for 4 s.*near step [45]\)$")

    def test_a_long_wait_or_a_suspended_machine_is_no_death(self):
        def suspend(_):
            os.killpg(self.driver.pid, signal.SIGSTOP)
            time.sleep(1.5)
            os.killpg(self.driver.pid, signal.SIGCONT)

        def dawdle(_):
            time.sleep(1.2)

        said = self.disturb("run", [*SEPARATE, *recovery("max_restarts: 0 freeze_seconds: 1")],
                            once("ready", 0, dawdle), once("push", 3, dawdle),
                            once("push", 6, suspend), start_new_session=True)
        self.assertNotIn("Recover", said)


class SameBits(JobTest):
    def test_augmentation_and_a_clipped_norm_do_not_depend_on_placement(self):
        self.edit_job('  layer { name: "conv" type: kConvolution srclayers: "data"',
                      '  layer { name: "crop" type: kImagePreprocess srclayers: "data" '
                      "rgbimage_conf { cropsize: 7 mirror: true } }\n"
                      '  layer { name: "conv" type: kConvolution srclayers: "crop"')
        options = [*FIVE_SHARDS, *CLIPPED, "--set", "updater { type: kAdamW weight_decay: 0.1 }"]
        alone = self.train("alone", *options)
        for workers, servers in [(2, 0), (3, 2), (4, 3)]:
            state = self.train(f"w{workers}", "--workers", workers, "--servers", servers, *options)
            self.assertEqual(state, alone)

    def test_the_norm_is_of_all_gradients_together(self):
        step = ["--set", "updater { type: kSGD learning_rate { base_lr: 1 } }", "--steps"]
        start = self.train("start", *step, 0)
        free = self.train("free", *step, 1)
        averages = [name for name in start if "mean" in name or "var" in name]
        self.assertEqual(len(averages), 2)
        moves = {name: [b - a for a, b in zip(start[name], free[name], strict=True)]
                 for name in start if name not in averages}
        norm = sum(move**2 for moved in moves.values() for move in moved) ** 0.5
        split = ["--workers", 2, "--set",
                 "neuralnet { partition_dim: 1 } cluster { batch_shards: 1 }"]
        for name, limit, topology in [("lone", norm / 4, []), ("split", norm / 4, split),
                                      ("served", norm / 4, ["--servers", 2]),
                                      ("loose", norm * 2, [])]:
            clip = ["--set", f"updater {{ clip_norm: {limit} }}"]
            state = self.train(name, *step, 1, *topology, *clip)
            for tensor, moved in moves.items():
                for before, move, after in zip(start[tensor], moved, state[tensor], strict=True):
                    self.assertAlmostEqual(after, before + move * min(1, limit / norm), delta=2e-6)

    def test_each_updater_resumes_on_other_servers_and_leaves_the_workers_alike(self):
        self.edit_job('  layer { name: "loss"',
                      '  layer { name: "out" type: kRecordOutput srclayers: "scores" '
                      'include: kTest store_conf { path: "scores.bin" } }\n  layer { name: "loss"')
        for name in ["kSGD momentum: 0.9", "kNesterov momentum: 0.9", "kAdaGrad", "kAdaDelta",
                     "kRMSProp rmsprop_conf { rho: 0.9 }", "kAdam", "kAdamMax", "kAdamW"]:
            with self.subTest(name):
                options = ["--set", f"updater {{ type: {name} }} cluster {{ batch_shards: 2 }}"]
                whole = self.train("whole", "--overwrite", *options)
                scores = (self.folder / "scores.bin").read_bytes()
                self.train("parts", "--overwrite", "--steps", 6, "--servers", 1, *options)
                self.assertEqual(self.train("parts", "--resume", "--workers", 2, *options), whole)
                # Each worker has scored its share of the test set with its own copy.
                self.assertEqual((self.folder / "scores.bin").read_bytes(), scores)

    def test_running_statistics_are_those_of_all_workers(self):
        labels = [i * 3 // 101 for i in range(101)]  # Each worker sees one class, of its own mean.
        write_idx(self.folder / "train-labels", [101], labels)
        write_idx(self.folder / "train-images", [101, 8, 8],
                  [80 * label + j for label in labels for j in range(64)])
        self.edit_job("shuffle: true", "")
        self.train("run", "--workers", 3, "--batch", 99)
        line = self.succeed("test", "job.conf", "--workspace", "run").stdout
        self.assertAlmostEqual(float(re.search(r'"loss":([^,}]+)', line)[1]),
                               self.metrics("run", "test")[0]["loss"], delta=1e-6)

    def test_the_thread_count_is_kept_or_its_change_is_said(self):
        self.train("run", "--steps", 3)
        resume = ["train", "job.conf", "--workspace", "run", "--resume", "--device", DEVICE]
        self.assertNotIn("may differ", self.run_as_given(*resume, "--steps", 6).stderr)
        self.assertIn("threads a worker: 1 -> 2", self.succeed(*resume, "--threads", 2).stderr)


if __name__ == "__main__":
    unittest.main()
