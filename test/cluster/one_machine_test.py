"""What needs no second host: 64 processes, `jobs`, `stop`, and `join` over loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import LIONET, PATIENCE, JobTest, is_running, lionet


def socket_inodes(pid):
    links = (os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir())
    return {link[8:-1] for link in links if link.startswith("socket:[")}


class OneMachine(JobTest):
    def setUp(self):
        super().setUp()
        self.site = self.folder / "lionet.conf"
        self.site.write_text('network_interface: "lo"\n')
        self.enterContext(mock.patch.dict(os.environ, LIONET_CONF=str(self.site),
                                          XDG_STATE_HOME=str(self.folder / "state")))

    def processes(self, workspace):
        return json.loads((self.folder / workspace / "processes.json").read_text())

    def start(self, *arguments):
        process = subprocess.Popen([LIONET, *map(str, arguments)], cwd=self.folder, text=True,
                                   stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def start_waiting(self, *options):
        """A driver that waits for hosts, and the arguments of `lionet` that join it."""
        driver = self.start(*self.with_defaults(["train", "job.conf", "--workspace", "run",
                                                 *options]))
        words = driver.stderr.readline().partition("run: lionet ")[2].split()
        self.assertEqual(words, ["join", (self.folder / "run/join.address").read_text().strip(),
                                 "--key-file", "run/join.key"])
        return driver, words

    def listed(self):
        return [line.split() for line in lionet("jobs", cwd="/").stdout.splitlines()[1:]]

    def test_64_processes_start_train_and_stop(self):
        shards = ["--batch", 60, "--set", "cluster { batch_shards: 60 }"]
        many = self.train("many", "--workers", 60, "--servers", 4, *shards)
        pids = {entry["pid"] for entry in self.processes("many")[1:]}
        self.assertEqual(len(pids), 64)
        self.assertFalse(any(map(is_running, pids)))
        self.assertEqual(many, self.train("one", *shards))

    def test_one_host_opens_no_port_and_leaves_no_socket_file(self):
        (self.folder / "hosts").write_text("localhost slots=2\n")
        _, processes = self.start_endless("run", "--hostfile", "hosts", "--servers", 1)
        self.assertEqual(len(processes), 4)
        unix = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
        paths = {fields[6]: fields[7:] for fields in unix}
        for entry in processes[1:]:
            inodes = socket_inodes(entry["pid"])
            self.assertTrue(inodes)
            self.assertLessEqual(inodes, paths.keys())
            self.assertEqual({path[0] for inode in inodes for path in paths[inode]}, {"@"})
        self.assertLessEqual(socket_inodes(processes[0]["pid"]), paths.keys())
        self.assertFalse((self.folder / "run/join.key").exists())

    def test_jobs_lists_a_job_and_stop_saves_it(self):
        driver, processes = self.start_endless("run", "--set", "checkpoint_freq: 500")
        self.wait_until(lambda: self.checkpoint_steps("run")
                        and not self.listed()[0][2].startswith("0/"))
        (row,) = self.listed()
        self.assertRegex(" ".join(row), rf"^{driver.pid} stripes \d+/1000000000 step \d+, \d+ s "
                                        rf"ago {self.folder.resolve()}/run$")
        self.assertEqual(lionet("stop", driver.pid, cwd="/").returncode, 0)
        self.assertFalse(any(is_running(entry["pid"]) for entry in processes))
        self.assertEqual(driver.wait(), 128 + signal.SIGTERM)
        self.assertGreaterEqual(self.checkpoint_steps("run")[-1], int(row[2].split("/")[0]))
        self.assertEqual(self.listed(), [])

    def test_stop_spares_the_next_owner_of_a_pid(self):
        driver, _ = self.start_endless("run")
        driver.kill()
        driver.wait()
        bystander = self.enterContext(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        (record,) = (self.folder / "state").rglob(str(driver.pid))
        record.write_text(record.read_text().replace(str(driver.pid), str(bystander.pid), 1))
        run = lionet("stop", bystander.pid, cwd="/")
        self.assertEqual(run.returncode, 2)
        self.assertIn(f"no job {bystander.pid}", run.stderr)
        self.assertIsNone(bystander.poll())
        self.assertFalse(record.exists())

    def test_joined_hosts_train_to_the_same_bits_and_strangers_are_refused(self):
        driver, join = self.start_waiting("--workers", 4, "--join", 3)
        key = self.folder / "run/join.key"
        self.assertEqual(key.stat().st_mode & 0o777, 0o600)
        mark, public, secret = key.read_text().split()
        (self.folder / "wrong.key").write_text(f"{mark} {public} {public}\n")
        run = lionet(*join[:-1], "wrong.key", cwd=self.folder)
        self.assertEqual(run.returncode, 1)
        self.assertIn("refused the key", run.stderr)
        host, port = join[1].split(":")
        with socket.create_connection((host, int(port))) as stray:
            stray.sendall(b"GET / HTTP/1.1\r\n\r\n")

        agents = [self.start(*join, "--slots", 2), self.start(*join)]
        self.assertEqual([process.wait(PATIENCE) for process in [driver, *agents]], [0, 0, 0])
        self.assertEqual(self.checkpoint("run"), self.train("local", "--workers", 4))
        self.assertFalse(key.exists())
        logs = [log.read_text() for log in (self.folder / "run/log").iterdir()]
        self.assertEqual(len(logs), 5)
        self.assertNotIn(secret, "".join([driver.stderr.read(), *logs]))

    def test_misuse_is_named(self):
        train = ["train", "job.conf"]
        self.refuse([*train, "--launcher", "pbs"], "no launcher 'pbs'")
        self.refuse([*train, "--launcher", "slurm"], "sbatch", env={"SLURM_JOB_NODELIST": ""})
        self.refuse([*train, "--hostfile", "absent"], "absent", "host file")
        self.refuse([*train, "--join", 3, "--workers", 2], "--join 3")
        with socket.create_server(("127.0.0.1", 0)) as holder:
            port = holder.getsockname()[1]
            self.site.write_text(f'network_interface: "lo" ports {{ first: {port} last: {port} }}')
            self.refuse([*train, "--join", 1], f"{port}-{port}", status=1)
        self.site.write_text("ports { first: 9 last: 8 }")
        self.refuse(train, "lionet.conf", "`ports`")
        self.site.write_text('network_interface: "lo" join_timeout_seconds: 1')
        self.refuse([*train, "--join", 2], "0 of 2 slots", status=1)


if __name__ == "__main__":
    unittest.main()
