"""Meets a job's processes at their fault points, where each waits until it is let go on.

A process whose environment has LIONET_DRILL reports these places:

    start, ready      it has just started; it has compiled, and is about to say so
    load, begin       it takes a frame of a state; it begins from a state
    push, step        a bucket's gradient has left, and more will; the step's last one has
    update            a server is about to update a bucket
    evaluate          a batch of a validation or a test is done
    save              it is about to send a part of a checkpoint
    write F, rename F the driver has written the file F under another name; it has synced it
    halt, exit        the driver has halted the job; it has told the process to end
"""

import contextlib
import os
import select
import signal
import socket
import struct
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self


class Process:
    """It is held by a descriptor, so that a later owner of its pid is never signalled."""

    def __init__(self, link: socket.socket) -> None:
        self.link = link
        credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid: int = struct.unpack("3i", credentials)[0]
        self.is_driver = b"train" in Path(f"/proc/{self.pid}/cmdline").read_bytes().split(b"\0")
        self.handle = os.pidfd_open(self.pid)
        self.host = ""

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.handle, number)

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self.link.send(b".")

    def ends_within(self, seconds: float) -> bool:
        ending = select.poll()
        ending.register(self.handle, select.POLLIN)
        return bool(ending.poll(max(0, seconds) * 1000))


@dataclass
class Point:
    process: Process
    step: int
    place: str
    file: str


class FaultPoints:
    """On closing, it kills every process that it has met and that is still there."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="drill-")
        self.env = {"LIONET_DRILL": f"{self._folder.name}/points"}
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(self.env["LIONET_DRILL"])
        self._listener.listen(4096)
        self._poll = select.poll()
        self._poll.register(self._listener, select.POLLIN)
        self._by_link: dict[int, Process] = {}
        self._met: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._met:
            process.send(signal.SIGKILL)
            process.link.close()
            os.close(process.handle)
        self._listener.close()
        self._folder.cleanup()

    def living(self) -> list[Process]:
        return list(self._by_link.values())

    def orphans(self, seconds: float) -> list[int]:
        """The pids of those that are still there after this long."""
        deadline = time.monotonic() + seconds
        return [process.pid for process in self._met
                if not process.ends_within(deadline - time.monotonic())]

    def arrivals(self, seconds: float) -> list[Point]:
        """The points at which processes have come to wait. The caller releases each."""
        points = []
        for descriptor, _ in self._poll.poll(seconds * 1000):
            if descriptor == self._listener.fileno():
                self._admit()
                continue
            process = self._by_link[descriptor]
            try:
                words = process.link.recv(4096).decode().split(maxsplit=3)
            except ConnectionResetError:
                words = []
            if words:
                process.host = words[0]
                points.append(Point(process, int(words[1]), words[2], "".join(words[3:])))
            else:
                self._poll.unregister(descriptor)
                del self._by_link[descriptor]
        return points

    def _admit(self) -> None:
        link = self._listener.accept()[0]
        try:
            process = Process(link)
        except (FileNotFoundError, ProcessLookupError):  # It has been killed already.
            link.close()
            return
        self._met.append(process)
        self._by_link[link.fileno()] = process
        self._poll.register(link, select.POLLIN)
