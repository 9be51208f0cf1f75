"""Jobs over three namespace hosts, started by a real sshd, Slurm and mpirun."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "test/e2e"), str(ROOT / "tool/check")]

from fault_points import FaultPoints  # noqa: E402
from harness import LIONET, PATIENCE, JobTest, skip_script  # noqa: E402
from hosts import Hosts, why_unavailable  # noqa: E402

TRAIN = [LIONET, "train", "job.conf", "--workspace", "run", "--device", "cpu", "--threads", 1]
THREE_SHARDS = ["--set", "cluster { batch_shards: 3 }"]
ENDLESS = ["--steps", 10**9, "--set", "disp_freq: 1000000"]


class Launchers(JobTest):
    @classmethod
    def setUpClass(cls):
        cls.hosts = cls.enterClassContext(Hosts(3))
        cls.hosts.start_sshd()

    def setUp(self):
        super().setUp()
        self.site = self.folder / "it's my $SITE"
        self.site.mkdir()
        self.env = {"LIONET_CONF": str(self.site / "lionet.conf")}
        # libtool's wrapper runs the true program from beside the library.
        self.program = next(path for path in [Path(LIONET).parent / ".libs/lionet", Path(LIONET)]
                            if path.exists())

    def listing(self, *lines):
        (self.folder / "hosts").write_text("\n".join(lines))
        return ["--hostfile", "hosts"]

    def run_on_host0(self, command, status=0):
        run = self.hosts.run("host0", command, self.folder, self.env, PATIENCE)
        self.assertEqual(run.returncode, status, run.stderr)
        return run

    def fails_with(self, options, pattern, status=1):
        run = self.run_on_host0([*TRAIN, *options], status)
        self.assertRegex(run.stderr.splitlines()[-1], "^lionet: .*" + pattern)
        self.assert_all_gone()

    def processes(self):
        return json.loads((self.folder / "run/processes.json").read_text())

    def alive(self, host):
        """The command line of each live process of a job, by its pid on that host."""
        lines = self.hosts.run(host, ["ps", "-eww", "-o", "pid=,args="]).stdout.splitlines()
        pairs = (line.split(maxsplit=1) for line in lines)
        return {int(pid): text for pid, text in pairs
                if re.search(r"lionet'? '?(train|join|process)\b", text)
                and not text.startswith("sbatch")}

    def assert_all_gone(self):
        self.wait_until(lambda: not any(map(self.alive, self.hosts.names)), 5)

    def start(self, command):
        """Returns once it trains."""
        driver = self.hosts.start("host0", command, self.folder, self.env, stderr=subprocess.PIPE)
        self.addCleanup(self.kill_what_is_left)
        self.wait_until(lambda: driver.poll() is not None
                        or (self.folder / "run/metrics.jsonl").exists())
        self.assertIsNone(driver.poll())
        return driver

    def kill(self, host, pid, number=signal.SIGKILL):
        self.hosts.run(host, ["bash", "-c", f"kill -{number:d} {pid}"])

    def kill_what_is_left(self):
        for host in self.hosts.names:
            for pid in self.alive(host):
                self.kill(host, pid)

    def expect_local_bits(self, hosts, *options):
        self.assertEqual([entry["host"] for entry in self.processes()[1:]], hosts)
        self.assertEqual(self.checkpoint("run"), self.train("local", *options))
        self.assert_all_gone()

    def test_ssh_with_slots_a_profile_odd_paths_and_no_shared_workspace(self):
        program = self.site / "my lionet;"
        program.symlink_to(self.program)
        (self.site / "profile").write_text(f"touch {self.folder}/profile-$HOSTNAME\n")
        (self.folder / "run").mkdir()
        self.hosts.hide("host2", self.folder / "run")
        self.run_on_host0([*TRAIN, "--servers", 1, *self.listing(
            "host0", f'root@host1 slots=2 device=cpu lionet="{program}"', "host2")])
        self.expect_local_bits(["host0", "host1", "host1", "host2", "host0"], "--workers", 4)
        self.assertEqual(sorted(path.name for path in self.folder.glob("profile-*")),
                         [f"profile-{host}" for host in self.hosts.names])
        self.assertFalse((self.folder / "run/log/worker3.log").exists())
        self.assertEqual(self.hosts.run("host2", ["ls", "run/log"], self.folder).stdout,
                         "worker3.log\n")

    def test_slurm_with_the_sample_script(self):
        self.hosts.start_slurm()
        (self.site / "lionet").symlink_to(self.program)
        sbatch = ["sbatch", "--wait", "--output=out", ROOT / "conf/train.sbatch", *TRAIN[2:]]
        run = self.hosts.run("host0", ["sh", "-c", 'PATH=$0:$PATH exec "$@"', self.site, *sbatch],
                             self.folder, timeout=PATIENCE)
        self.assertEqual(run.returncode, 0, run.stderr + (self.folder / "out").read_text())
        self.expect_local_bits(self.hosts.names, "--workers", 3)

    def test_salloc_spreads_its_tasks_but_a_task_of_srun_stays_on_its_host(self):
        self.hosts.start_slurm()
        salloc = ["salloc", "--nodelist=host1,host2", "--ntasks=3"]
        self.run_on_host0([*salloc, *TRAIN])
        self.expect_local_bits(["host1", "host1", "host2"], "--workers", 3)
        self.run_on_host0([*salloc, "srun", "--nodes=1", "--ntasks=1", *TRAIN, "--overwrite"])
        self.assertEqual([entry["host"] for entry in self.processes()], ["host1", "host1"])

    def test_cores_and_devices_are_dealt_by_host(self):
        hosts = self.listing("host1 device=cpu,cuda:99", "host2 device=cpu,cuda:99")
        run = self.run_on_host0(["env", "--unset=OMP_NUM_THREADS", LIONET, "bench", "job.conf",
                                 "--seconds", 0, *hosts])
        result = json.loads(run.stdout)
        cores = re.search(r"usable cores +(\d+)", self.run_on_host0([LIONET, "devices"]).stdout)[1]
        self.assertEqual((result["workers"], result["threads"]), (2, int(cores)))

    def test_mpirun_with_tensors_in_the_clear(self):
        plain = ["--set", "cluster { encrypt_tensors: false }"]
        self.run_on_host0(self.hosts.job_command("mpi", [*TRAIN, *plain]))
        self.expect_local_bits(self.hosts.names, "--workers", 3)

    def test_no_process_outlives_a_killed_driver(self):
        for launcher in ["ssh", "slurm", "mpi"]:
            with self.subTest(launcher):
                shutil.rmtree(self.folder / "run", ignore_errors=True)
                self.start(self.hosts.job_command(launcher, [*TRAIN, *ENDLESS]))
                driver, *workers = self.processes()
                secret = (self.folder / "run/join.key").read_text().split()[-1]
                for worker in workers:
                    self.assertRegex(self.alive(worker["host"])[worker["pid"]], "lionet process$")
                    shown = self.hosts.run(worker["host"], [
                        "sh", "-c", "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ"])
                    self.assertIn("PATH=", shown.stdout)
                    self.assertNotIn(secret, shown.stdout)
                self.kill(driver["host"], driver["pid"])
                self.assert_all_gone()

    def stop_and_expect_local_bits(self, driver):
        self.kill("host0", self.processes()[0]["pid"], signal.SIGTERM)
        self.assertEqual(driver.wait(PATIENCE), 128 + signal.SIGTERM)
        steps = ["--steps", self.checkpoint_steps("run")[-1]]
        self.assertEqual(self.checkpoint("run"), self.train("local", *steps, *THREE_SHARDS))
        self.assert_all_gone()

    def await_news(self, driver, pattern):
        log = self.folder / "run/log/driver.log"
        self.wait_until(lambda: driver.poll() is not None
                        or re.search(pattern, log.read_text(), re.S))
        self.assertIsNone(driver.poll(), log.read_text())

    def test_a_cut_host_ends_its_own_processes_and_comes_back(self):
        (self.site / "lionet.conf").write_text("ports { first: 47000 last: 47009 }")
        driver = self.start(self.hosts.job_command("ssh", [*TRAIN, *ENDLESS]))
        for host in self.hosts.names:
            listening = self.hosts.run(host, ["ss", "-Hltnp"]).stdout.splitlines()
            ends = {line.split()[3] for line in listening if "lionet" in line}
            self.assertEqual(ends, {"0.0.0.0:47000", "10.77.0.1:47001", "10.77.0.1:47002"}
                             if host == "host0" else {f"{self.hosts.address(host)}:47000"})
        self.hosts.set_link("host2", up=False)
        self.addCleanup(self.hosts.set_link, "host2", up=True)
        self.await_news(driver, r"host host2 is lost.*Going on with 2 workers.*Recovered")
        self.wait_until(lambda: not self.alive("host2"), 5)
        self.hosts.set_link("host2", up=True)
        self.await_news(driver, r"Host host2 is back.*Going on with 3 workers")
        self.wait_until(lambda: len(self.processes()) == 4)
        self.stop_and_expect_local_bits(driver)

    def test_a_dead_worker_or_agent_is_replaced(self):
        driver = self.start(self.hosts.job_command("ssh", [*TRAIN, *ENDLESS]))
        for role, news in [("process", r"worker 1 on host host1 .* signal 9.*Recovered"),
                           ("join", r"host host1 is lost.*Host host1 is back")]:
            (pid,) = (pid for pid, text in self.alive("host1").items() if f" {role}" in text)
            self.kill("host1", pid)
            self.await_news(driver, news)
        self.stop_and_expect_local_bits(driver)

    def test_connections_that_are_reset_change_nothing(self):
        (self.site / "lionet.conf").write_text("host_timeout_seconds: 3")
        driver = self.start(self.hosts.job_command("ssh", [*TRAIN, *ENDLESS, "--set",
                                                           "checkpoint_freq: 200"]))
        resets = [self.hosts.run("host1", ["ss", "-HKt", "dst", self.hosts.address("host2")]).stdout
                  for _ in range(10)]
        if not any(resets):
            self.skipTest("this kernel cannot close another's connection")
        later = max(self.checkpoint_steps("run"), default=0) + 400
        self.await_news(driver, f"Saved \\S*step{later}")
        self.stop_and_expect_local_bits(driver)

    def test_a_job_that_slurm_requeues_saves_and_goes_on(self):
        self.hosts.start_slurm()
        (self.site / "lionet").symlink_to(self.program)
        sbatch = ["sbatch", "--parsable", "--output=out", ROOT / "conf/train.sbatch", *TRAIN[2:],
                  *ENDLESS, "--set", "checkpoint_seconds: 0"]
        points = self.enterContext(FaultPoints())
        self.env.update(points.env)
        job = self.run_on_host0(["sh", "-c", 'PATH=$0:$PATH exec "$@"', self.site, *sbatch])
        self.addCleanup(self.kill_what_is_left)
        number, out = job.stdout.strip(), self.folder / "out"
        delays = [3]  # The first state takes long to leave, as a large one would.

        def serve_until(holds):
            def serve():
                for point in points.arrivals(0):
                    if point.place == "save" and delays:
                        time.sleep(delays.pop())
                    point.process.release()
                return holds()
            self.wait_until(serve)

        serve_until((self.folder / "run/metrics.jsonl").exists)
        self.run_on_host0(["scontrol", "requeue", number])
        state = ["squeue", "--noheader", "--format=%T", f"--jobs={number}"]
        serve_until(lambda: self.run_on_host0(state).stdout.strip() == "PENDING")
        (saved,) = self.checkpoint_steps("run")
        self.assertGreater(saved, 0, out.read_text())
        # Slurm would hold it back for two minutes, and refuses it in the second of its end.
        self.run_on_host0(["scontrol", "update", f"JobId={number}", "StartTime=now+3"])
        serve_until(lambda: f"Resuming at step {saved} " in out.read_text())
        self.run_on_host0(["scancel", number])
        serve_until(lambda: not any(map(self.alive, self.hosts.names)))
        steps = ["--steps", self.checkpoint_steps("run")[-1]]
        self.assertEqual(self.checkpoint("run"), self.train("local", *steps, *THREE_SHARDS))

    def test_a_host_that_cannot_take_part_is_named(self):
        self.fails_with(self.listing("host1", "10.77.0.99"), "host 10.77.0.99: ssh: connect")
        self.fails_with(self.listing("10.77.0.2"), "host 10.77.0.2: Host key verification failed")
        self.fails_with(self.listing("host1 lionet=/absent"), "host host1: .*/absent: No such file")
        self.hosts.hide("host2", self.folder)
        self.fails_with(self.listing("host1", "host2"), "host host2: .*train-images", status=2)

    def test_another_version_is_named(self):
        (self.site / "old.cc").write_text(
            '#include <string>\nnamespace lionet { std::string Version() { return "0.0.1"; } }')
        subprocess.run(["g++", "-shared", "-fPIC", "old.cc", "-o", "../old.so"], cwd=self.site,
                       check=True)
        (self.site / "profile").write_text(
            f"export LD_PRELOAD={self.folder}/old.so ASAN_OPTIONS=verify_asan_link_order=0")
        self.fails_with(self.listing("host1"), "host host1 has Lionet 0.0.1, but the driver has")


def main():
    if not os.environ.get("LIONET_CLUSTER_TESTS"):
        skip_script("these run under tool/test.sh --cluster")
    if reason := why_unavailable():
        sys.exit(reason)
    unittest.main()


if __name__ == "__main__":
    main()
