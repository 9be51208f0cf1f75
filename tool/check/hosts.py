"""Several hosts on one machine, for tests and benchmarks. It needs root.

    with Hosts(3, megabits=1000) as hosts:
        hosts.run("host1", ["hostname"])
        hosts.run_job("ssh", [lionet, "train", "job.conf"], cwd=folder)

A host is a set of network, mount, process and host-name namespaces. It sees the machine's files,
apart from its own /run, home and a few of /etc. As on many real hosts, its name resolves to
127.0.1.1, its card has a name of its own, and a decoy card comes first. Nothing is added to the
machine's own network, and all that runs on a host ends with this program, even if that is killed.

`tool/test.sh --cluster` fetches the sshd, Slurm and Open MPI that it starts.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
DAEMONS = CACHE / "lionet-dev/daemons"
PATIENCE = 120  # Seconds before a daemon's start is called a hang.

Command = Sequence[object]


def can_make_hosts() -> bool:
    trial = subprocess.run(["unshare", "--net", "--mount", "ip", "link"], capture_output=True)
    return trial.returncode == 0


def why_unavailable() -> str | None:
    """What keeps this machine from making hosts and launching on them, if anything does."""
    if not (DAEMONS / "unpacked").exists() or not shutil.which("mpirun"):
        return "sshd, Slurm and Open MPI are not there; run tool/test.sh --cluster"
    return None if can_make_hosts() else "making namespaces takes root"


def wait_until(holds: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(0.05)


class Hosts:
    """host0, host1, ... at 10.77.0.1, 10.77.0.2, ..., joined by a switch."""

    def __init__(self, count: int, megabits: float | None = None) -> None:
        """`megabits` holds each host's link to that many a second, in each direction."""
        self.names = [f"host{index}" for index in range(count)]
        self._holders: dict[str, subprocess.Popen[bytes]] = {}
        self._started: set[str] = set()
        with contextlib.ExitStack() as stack:
            self._stack = stack
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts-")))
            self.home = self.folder / "home"
            self.home.mkdir()
            # Waited for once the hosts have gone, and taken them along.
            self._commands = stack.enter_context(contextlib.ExitStack())
            self._hold("switch")
            self._shell("switch", "ip link add bridge0 up type bridge")
            for name in self.names:
                self._add_host(name)
            if megabits is not None:
                self.limit_rate(megabits)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def address(self, host: str) -> str:
        return f"10.77.0.{self.names.index(host) + 1}"

    def card(self, host: str) -> str:
        return f"eth{self.names.index(host)}"

    def command(self, host: str, command: Command, cwd: Path | str = ".",
                env: Mapping[str, str] | None = None) -> list[str]:
        """What runs `command` on `host`. A signal to it does not reach the command."""
        spaces = f"/proc/{self._holders[host].pid}/ns"
        variables = {"HOME": self.home, "PATH": f"{DAEMONS}/usr/bin:{os.environ['PATH']}",
                     "SLURM_CONF": self.folder / "slurm.conf", "OMPI_ALLOW_RUN_AS_ROOT": 1,
                     "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1, **(env or {})}
        return ["nsenter", f"--net={spaces}/net", f"--mount={spaces}/mnt", f"--uts={spaces}/uts",
                f"--pid={spaces}/pid_for_children", "env", "--chdir", str(Path(cwd).resolve()),
                *(f"{name}={value}" for name, value in variables.items()), *map(str, command)]

    def run(self, host: str, command: Command, cwd: Path | str = ".",
            env: Mapping[str, str] | None = None,
            timeout: float | None = None) -> subprocess.CompletedProcess[str]:
        """Runs it to its end, and keeps what it prints."""
        return subprocess.run(self.command(host, command, cwd, env), stdin=subprocess.DEVNULL,
                              capture_output=True, text=True, timeout=timeout)

    def start(self, host: str, command: Command, cwd: Path | str = ".",
              env: Mapping[str, str] | None = None, **options: Any) -> "subprocess.Popen[str]":
        """Leaves it running, at most until the hosts are closed. `options` are Popen's."""
        process = subprocess.Popen(self.command(host, command, cwd, env), text=True,
                                   **{"stdin": subprocess.DEVNULL, **options})
        self._commands.enter_context(process)
        return process

    def job_command(self, launcher: str, command: Command, slots: int = 1) -> list[object]:
        """A `lionet` command for host0 that spreads over all hosts by ssh, slurm or mpi."""
        if launcher == "slurm":
            self.start_slurm()
            return ["sbatch", "--wait", "--quiet", f"--nodes={len(self.names)}",
                    f"--ntasks-per-node={slots}", "--overcommit",
                    f"--output={self.folder}/slurm.out", f"--error={self.folder}/slurm.err",
                    "--wrap", "exec " + shlex.join(map(str, command))]
        self.start_sshd()
        hostfile = self.folder / "hostfile"
        hostfile.write_text("".join(f"{name} slots={slots}\n" for name in self.names))
        return [*command, "--hostfile", hostfile, "--launcher", launcher]

    def run_job(self, launcher: str, command: Command, cwd: Path | str = ".", slots: int = 1,
                env: Mapping[str, str] | None = None,
                timeout: float | None = None) -> subprocess.CompletedProcess[str]:
        """Runs such a command, such as [lionet, "bench", "mlp.conf"], to its end."""
        run = self.run("host0", self.job_command(launcher, command, slots), cwd, env, timeout)
        if launcher == "slurm" and not run.stderr:
            run.stdout = (self.folder / "slurm.out").read_text()
            run.stderr = (self.folder / "slurm.err").read_text()
        return run

    def limit_rate(self, megabits: float) -> None:
        queue = f"root tbf rate {megabits}mbit burst 128kb latency 50ms"
        for name in self.names:
            self._shell(name, f"tc qdisc replace dev {self.card(name)} {queue}")
            self._shell("switch", f"tc qdisc replace dev {name} {queue}")

    def set_link(self, host: str, up: bool) -> None:
        """A cut link loses packets in silence: the host's card stays up."""
        self._shell("switch", f"ip link set {host} {'master bridge0' if up else 'nomaster'}")

    def hide(self, host: str, folder: Path) -> None:
        """Gives the host an empty folder of its own in that one's place."""
        self._shell(host, f"mount -t tmpfs tmpfs {shlex.quote(str(folder))}")

    def start_sshd(self) -> None:
        """On every host, with keys that let root log in from each to each."""
        if "sshd" in self._started:
            return
        keys = self.home / ".ssh"
        keys.mkdir()
        for name in ("id_ed25519", "host_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name],
                           check=True)
        shutil.copy(keys / "id_ed25519.pub", keys / "authorized_keys")
        (keys / "known_hosts").write_text(
            f"{','.join(self.names)} {(keys / 'host_key.pub').read_text()}")
        # The default key exchange costs each login a fifth of a second.
        (keys / "config").write_text("KexAlgorithms curve25519-sha256\n")
        (keys / "sshd_config").write_text(
            f'HostKey "{keys}/host_key"\nStrictModes no\nPasswordAuthentication no\nPidFile none\n')
        for name in self.names:
            self._shell(name, "mkdir /run/sshd")
            self._daemon(name, "sshd", "-D", "-e", "-f", keys / "sshd_config")
        self._await_port(self.names, 22)
        self._started.add("sshd")

    def start_slurm(self, cpus: int = 2, gpus: Sequence[int] = ()) -> None:
        """slurmctld on host0, and slurmd on every host, which claims `cpus` and 8000 MB.

        `gpus` gives each host that many mock GPUs, which Slurm deals out as it does real ones.
        """
        if "slurm" in self._started:
            return
        nodes = devices = ""
        for name, count in zip(self.names, gpus or [0] * len(self.names), strict=True):
            nodes += (f"NodeName={name} NodeAddr={self.address(name)} CPUs={cpus} "
                      f"RealMemory=8000 Gres=gpu:mock:{count}\n")
            for index in range(count):
                self._shell(name, f"mknod /run/gpu{index} c 1 3")
                devices += f"NodeName={name} Name=gpu Type=mock File=/run/gpu{index}\n"
        (self.folder / "gres.conf").write_text(devices)
        (self.folder / "slurm.conf").write_text(f"""\
ClusterName=lionet
SlurmctldHost=host0({self.address("host0")})
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
GresTypes=gpu
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir={self.folder}/spool-%n
{nodes}PartitionName=all Nodes=ALL Default=YES
""")
        self._daemon("host0", "slurmctld", "-D")
        self._await_port(["host0"], 6817)
        for name in self.names:
            self._daemon(name, "slurmd", "-D", "-d", self._program("slurmstepd"))
        idle = ["sinfo", "--noheader", "--Node", "--format=%T"]
        wait_until(lambda: self.run("host0", idle).stdout.split() == ["idle"] * len(self.names),
                   "Slurm's nodes")
        self._started.add("slurm")

    def _hold(self, name: str) -> None:
        """The namespaces live as long as their first process, which waits for its input to end."""
        self._holders[name] = holder = self._stack.enter_context(subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child",
             "bash", "-c", "echo; read -r"], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if holder.stdout is None or not holder.stdout.readline():
            raise OSError("cannot make namespaces")

    def _shell(self, host: str, script: str) -> None:
        run = self.run(host, ["sh", "-ec", script], cwd=self.folder)
        if run.returncode != 0:
            raise OSError(f"on {host}, `{script}` failed: {run.stderr}")

    def _add_host(self, name: str) -> None:
        self._hold(name)
        files = {
            "hosts": "127.0.0.1 localhost\n" + "".join(
                f"{'127.0.1.1' if other == name else self.address(other)} {other}\n"
                for other in self.names),
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "passwd": f"root:*:0:0::{self.home}:/bin/sh\n"
                      "sshd:*:65533:65533::/run/sshd:/bin/false\n",
        }
        for file, text in files.items():
            (self.folder / f"{name}-{file}").write_text(text)
            self._shell(name, f"mount --bind {name}-{file} /etc/{file}")
        self._shell(name, f"""
            hostname {name}
            mount -t tmpfs -o mode=755 tmpfs /run
            ip link set lo up
            ip link add decoy type veth peer name decoy-end
            ip address add 172.17.0.1/16 dev decoy
            ip link set decoy-end up
            ip link set decoy up""")
        card = self.card(name)
        # Outside the hosts' process namespaces, where both holders have a pid.
        cable = f"{name} up master bridge0 type veth peer {card} netns {self._holders[name].pid}"
        subprocess.run(["nsenter", f"--net=/proc/{self._holders['switch'].pid}/ns/net", "ip",
                        "link", "add", *cable.split()], check=True)
        self._shell(name, f"""
            ip address add {self.address(name)}/24 dev {card}
            ip link set {card} up""")

    def _program(self, name: str) -> Path:
        """A daemon under its own name. Debian adds a suffix, with which Slurm's ignore GPUs."""
        link = self.folder / name
        if not link.exists():
            link.symlink_to(next((DAEMONS / "usr/sbin").glob(f"{name}*")))
        return link

    def _daemon(self, host: str, program: str, *arguments: object) -> None:
        with (self.folder / f"{host}-{program}.log").open("w") as log:
            self.start(host, [self._program(program), *arguments], self.folder, stdout=log,
                       stderr=log)

    def _await_port(self, hosts: Sequence[str], port: int) -> None:
        listening = ["ss", "--no-header", "--listening", "--tcp", f"sport = {port}"]
        wait_until(lambda: all(self.run(host, listening).stdout for host in hosts), f"port {port}")
