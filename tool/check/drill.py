#!/usr/bin/env python3
"""Kills, freezes and cuts off a job's processes, and checks that it ends with the same bits.

    tool/check/drill.py                                      # its own job, 3 workers and 2 servers
    tool/check/drill.py my.conf --faults 50 -- --workers 4 --steps 200

The job runs once undisturbed, and then again and again under faults, each time in a workspace of
its own. A run must not hang, must leave no process behind, and must write the undisturbed run's
checkpoints. A killed driver is started again with --resume. Give the job a few hundred steps.

As root, two workers run on hosts of their own (network namespaces), whose links are cut too. A host
that is dropped joins again. The seed fixes where the faults fall and what they are; which process
gets to a place first is up to the machine.
"""

import argparse
import contextlib
import hashlib
import itertools
import json
import os
import random
import re
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fault_points import FaultPoints, Point
from hosts import Hosts, can_make_hosts

# After a first fault in start-up, faults take these places in turn. Those of a recovery follow the
# fault that causes one.
STARTS = ["start", "ready", "load", "begin"]
PLACES = ["push", "halt", "push", "save", "push", "push", "start", "push", "write", "push",
          "update", "push", "load", "push", "push", "evaluate", "push", "ready", "push", "rename",
          "push", "step", "push", "begin"]
PHASES = {"push": "between a step's first and last bucket", "save": "in a checkpoint",
          "write": "in a checkpoint", "rename": "in a checkpoint", "update": "elsewhere in a step",
          "step": "elsewhere in a step", "evaluate": "in a test"}
FAULTS_A_RUN = 14
HOST_TIMEOUT = 1.5
RECOVERY = "cluster { recovery { max_restarts: 1000 freeze_seconds: 0.2 } }"


class DrillFailed(Exception):
    pass


@dataclass
class Fault:
    place: str
    passes: int  # How many arrivals at the place go by first.
    kind: str
    aim: float  # Below a half, it strikes the process that has arrived; else it picks one.


def digest(checkpoint: Path) -> str:
    """Of its tensors."""
    with checkpoint.open("rb") as stream:
        stream.seek(8 + struct.unpack("<Q", stream.read(8))[0])
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digests(workspace: Path) -> dict[int, str]:
    """Of each checkpoint, by step."""
    return {int(file.stem[4:]): digest(file)
            for file in workspace.glob("checkpoint/step*.safetensors")}


class Run:
    """One job, from its start to its end, through any number of drivers."""

    def __init__(self, drill: "Drill", name: str, faults: Iterator[Fault]) -> None:
        self.drill = drill
        self.workspace = drill.folder / name
        self.log = drill.folder / f"{name}.log"
        self.faults = faults
        self.fault = next(faults, None)
        self.arrivals: Counter[str] = Counter()
        self.passed_over = 0  # Steps' ends since the last fault.
        self.trained = False
        self.driver_killed = False
        self.later: list[tuple[float, Callable[[], None]]] = []
        self.agents: dict[str, subprocess.Popen[str]] = {}
        self.cut: set[str] = set()

    def start(self, host: str, points: FaultPoints, *arguments: object) -> "subprocess.Popen[str]":
        command = [str(word) for word in (self.drill.lionet, *arguments)]
        env = {**points.env, "LIONET_CONF": str(self.drill.folder / "lionet.conf")}
        if self.drill.hosts:
            command = self.drill.hosts.command(host, command, self.drill.cwd, env)
        with self.log.open("a") as log:
            return subprocess.Popen(command, cwd=self.drill.cwd, env={**os.environ, **env},
                                    stdin=subprocess.DEVNULL, stdout=log, stderr=log, text=True)

    def finish(self) -> None:
        while True:
            self.driver_killed = False
            with FaultPoints() as points:
                status = self.follow_driver(points)
                for _, undo in self.later:
                    undo()
                self.later.clear()
                if orphans := points.orphans(5):
                    raise DrillFailed(f"processes {orphans} outlived their driver")
            for agent in self.agents.values():
                agent.wait(15)
            self.agents.clear()
            if status == 0:
                return
            if not self.driver_killed:
                raise DrillFailed(f"the driver ended with status {status}")

    def follow_driver(self, points: FaultPoints) -> int:
        (self.workspace / "join.address").unlink(missing_ok=True)
        driver = self.start("host0", points, "train", *self.drill.options, "--resume",
                            "--workspace", self.workspace, "--set", RECOVERY,
                            *(["--join", 2] if self.drill.hosts else []))
        heard = looked = time.monotonic()
        while driver.poll() is None:
            for point in points.arrivals(0.02):
                heard = time.monotonic()
                self.meet(point, points)
                point.process.release()
            now = time.monotonic()
            if now - heard > self.drill.patience:
                driver.kill()
                raise DrillFailed(f"nothing happened for {self.drill.patience} s")
            for entry in [entry for entry in self.later if entry[0] < now]:
                self.later.remove(entry)
                entry[1]()
            if self.drill.hosts and now - looked > 0.1:
                looked = now
                if not self.later:  # nsenter stops itself when its command is stopped.
                    driver.send_signal(signal.SIGCONT)
                self.join_hosts(points)
        return driver.returncode

    def join_hosts(self, points: FaultPoints) -> None:
        for host in {"host1", "host2"} - self.cut:
            if host not in self.agents or self.agents[host].poll() is not None:
                with contextlib.suppress(FileNotFoundError):
                    address = (self.workspace / "join.address").read_text().strip()
                    self.agents[host] = self.start(host, points, "join", address, "--key-file",
                                                   self.workspace / "join.key")

    def meet(self, point: Point, points: FaultPoints) -> None:
        if point.file and not point.file.endswith(".safetensors"):
            return
        self.arrivals[point.place] += 1
        self.trained = self.trained or point.place == "step"
        self.passed_over += point.place == "step"
        fault = self.fault
        if fault is None:
            return
        if point.place == fault.place:
            fault.passes -= 1
        if fault.passes < 0:
            kind = self.strike(fault, point, points)
            phase = PHASES.get(point.place, "in a recovery" if self.trained else "in start-up")
            self.drill.kinds[kind] += 1
            self.drill.phases[phase] += 1
            with self.log.open("a") as log:
                print(f"DRILL: {kind} at '{point.place}' of step {point.step}", file=log)
        elif self.passed_over < self.drill.calm["step"] / (20 if fault.place in STARTS else 4):
            return  # Else its place may never come, as 'load' after a worker's death does not.
        self.fault = next(self.faults, None)
        self.passed_over = 0

    def strike(self, fault: Fault, point: Point, points: FaultPoints) -> str:
        living = points.living()
        victim = point.process if fault.aim < 0.5 else living[int(fault.aim * 1000) % len(living)]
        hosts = self.drill.hosts
        if fault.kind == "cut" and hosts:
            host = victim.host if victim.host in ("host1", "host2") else "host1"
            if host not in self.cut:
                self.cut.add(host)
                hosts.set_link(host, up=False)

                def mend() -> None:
                    hosts.set_link(host, up=True)
                    self.cut.remove(host)

                # A short cut only delays packets; a long one loses the host.
                self.after(HOST_TIMEOUT + 1 if fault.aim < 0.75 else 0.3, mend)
                return "cut links"
        if fault.kind == "freeze":
            victim.send(signal.SIGSTOP)
            if victim.is_driver:
                self.after(0.5, lambda: victim.send(signal.SIGCONT))
            return "freezes"
        victim.send(signal.SIGKILL)
        self.driver_killed = self.driver_killed or victim.is_driver
        return "kills of the driver" if victim.is_driver else "kills"

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self.later.append((time.monotonic() + seconds, action))


class Drill:
    def __init__(self, arguments: argparse.Namespace, folder: Path, hosts: Hosts | None) -> None:
        self.lionet: str = arguments.lionet
        self.patience: float = arguments.patience
        self.folder = folder
        self.hosts = hosts
        self.draw = random.Random(arguments.seed)
        self.places = itertools.cycle(PLACES)
        self.starts = itertools.cycle(STARTS)
        self.calm: Counter[str] = Counter()  # Arrivals at each place in the undisturbed run.
        self.kinds: Counter[str] = Counter()
        self.phases: Counter[str] = Counter()
        (folder / "lionet.conf").write_text(f"host_timeout_seconds: {HOST_TIMEOUT}\n")
        self.cwd = Path.cwd() if arguments.job else folder
        self.options: list[str] = [arguments.job, *arguments.options]
        if not arguments.job:
            self.options[0] = str(Path(__file__).resolve().with_name("drill.conf"))
            for name in "images", "test-images":
                (folder / name).write_bytes(struct.pack(">4I", 0x803, 101, 8, 8)
                                            + self.draw.randbytes(101 * 64))
            (folder / "labels").write_bytes(struct.pack(">2I", 0x801, 101)
                                            + bytes(index % 4 for index in range(101)))
        own = {} if arguments.job else {"--workers": "3", "--servers": "2", "--device": "cpu"}
        # Hosts come and go, and the thread count is part of the result.
        for option, value in {**own, "--threads": "1"}.items():
            if option not in self.options:
                self.options += [option, value]

    def faults(self) -> Iterator[Fault]:
        kinds = ["kill", "kill", "kill", "freeze", "freeze", "cut"]
        for place in [next(self.starts), *itertools.islice(self.places, FAULTS_A_RUN - 1)]:
            spread = 2 if place in [*STARTS, "halt"] else self.calm[place] // FAULTS_A_RUN
            yield Fault(place, self.draw.randrange(spread + 1), self.draw.choice(kinds),
                        self.draw.random())

    def check(self, run: Run, expected: dict[int, str]) -> None:
        crash = r"\(pid \d+\) (exited with|was killed by signal (?!9 )).*"
        if crashed := re.search(crash, run.log.read_text()):
            raise DrillFailed(f"a process failed of itself: {crashed[0]}")
        found = digests(run.workspace)
        lasting = {step for step in expected
                   if not (self.folder / f"calm/checkpoint/.step{step}.timed").exists()}
        if missing := lasting - found.keys():
            raise DrillFailed(f"the checkpoints of steps {sorted(missing)} are missing")
        if wrong := [step for step in found if found[step] != expected.get(step, found[step])]:
            raise DrillFailed(f"the bits differ at steps {sorted(wrong)}")
        if max(found) != max(expected):
            raise DrillFailed(f"it ended at step {max(found)}, and not at {max(expected)}")
        best = "checkpoint/best.safetensors"
        if (calm := self.folder / "calm" / best).exists() and not (
                (run.workspace / best).exists() and digest(run.workspace / best) == digest(calm)):
            raise DrillFailed("the best checkpoint differs")
        lines = map(json.loads, (run.workspace / "metrics.jsonl").read_text().splitlines())
        reports = Counter((line["phase"], line["step"]) for line in lines)
        if twice := [report for report, count in reports.items() if count > 1]:
            raise DrillFailed(f"metrics.jsonl has {twice} twice")

    def run(self, wanted: int) -> bool:
        run = Run(self, "calm", iter([]))
        try:
            run.finish()
            self.calm = run.arrivals
            expected = digests(run.workspace)
            for number in itertools.count(1):
                before = self.kinds.total()
                run = Run(self, f"run{number}", self.faults())
                run.finish()
                self.check(run, expected)
                print(f"run {number}: {self.kinds.total() - before} faults, the same bits",
                      flush=True)
                if self.kinds.total() >= wanted:
                    break
        except DrillFailed as failure:
            print(f"{run.log.read_text()[-6000:]}\nFAILED: {failure}", file=sys.stderr)
            return False
        print(json.dumps({"faults": self.kinds.total(), "kinds": self.kinds, "when": self.phases,
                          "last_step": max(expected), "sha256": expected[max(expected)]}))
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", nargs="?", help="by default tool/check/drill.conf")
    parser.add_argument("--faults", type=int, default=200, help="at least this many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lionet", default=os.environ.get("LIONET", "lionet"))
    parser.add_argument("--no-cuts", action="store_true", help="stay on one host, even as root")
    parser.add_argument("--patience", type=float, default=120,
                        help="seconds of silence that count as a hang")
    own = list(itertools.takewhile(lambda word: word != "--", sys.argv[1:]))
    arguments = parser.parse_args(own)
    arguments.options = sys.argv[len(own) + 2:]
    if os.sep in arguments.lionet:
        arguments.lionet = os.path.abspath(arguments.lionet)
    cuts = not arguments.no_cuts and can_make_hosts()
    if not cuts and not arguments.no_cuts:
        print("No link will be cut: that takes root, and iproute2.")
    with tempfile.TemporaryDirectory(prefix="drill-") as folder, \
            (Hosts(3) if cuts else contextlib.nullcontext()) as hosts:
        return 0 if Drill(arguments, Path(folder), hosts).run(arguments.faults) else 1


if __name__ == "__main__":
    sys.exit(main())
