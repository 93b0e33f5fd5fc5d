"""Machines made of a network namespace, a disk image and a clock.

All this runs in private mount, network and process namespaces, whose network is
the router between the machines.  When they go, nothing is left.
"""

import errno
import math
import os
import signal
from collections.abc import Iterable
from pathlib import Path

from loop import Failure, Listener, Loop, Process

ROOT = Path("/run")
ROUTER = "10.0.0.254"


def prepare(loop: Loop) -> None:
    # A copy of another test's mount would keep that one from mounting it again.
    for target in loop.run("findmnt", "-rno", "TARGET"):
        if "/bats-run-" in target and not Path.cwd().is_relative_to(target):
            loop.attempt("umount", "--no-mtab", "--lazy", target)
    loop.run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", str(ROOT))
    # libfaketime would leave files there for each process that is killed.
    loop.run("mount", "--no-mtab", "--bind", "-o", "ro", "/dev/shm", "/dev/shm")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    loop.run("ip", "route", "add", "blackhole", "10.0.0.0/24")


class Disk:
    def __init__(self, loop: Loop, name: str) -> None:
        self.loop, self.path = loop, ROOT / name
        self.image = f"{self.path}.image"
        self.filler = self.path / "filler"
        self.dead = False
        self.path.mkdir()
        loop.run("mkfs.ext4", "-q", "-b", "4096", "-N", "8192", self.image, "1G")
        (self.device,) = loop.run("losetup", "--find", "--show", self.image)
        # Detached while it is open, the device lasts just as long as we do.
        self.holder = os.open(self.device, os.O_RDONLY)
        loop.run("losetup", "--detach", self.device)

    def mount(self) -> None:
        """Nothing reaches the image in the time of a round unless it is synced."""
        options = "commit=600,noauto_da_alloc,noinit_itable"
        self.loop.run("mount", "-o", options, self.device, str(self.path))
        self.dead = False

    def need_mounted(self) -> None:
        """A fault hits whichever file system holds the path, so be sure."""
        mounted = self.loop.run("findmnt", "-no", "SOURCE", "-M", str(self.path))
        attached = self.loop.run("losetup", "-nO", "NAME", "-j", self.image)
        if not mounted == attached == [self.device]:
            raise Failure(f"{self.path} is not the mounted image")

    def shut_down(self) -> None:
        """What was not synced is lost, and whatever uses the disk now fails."""
        if not self.dead:
            self.need_mounted()
            self.loop.run("xfs_io", "-x", "-c", "shutdown", str(self.path))
        self.dead = True

    def fill(self) -> None:
        """Take every free block, those reserved for root too."""
        self.need_mounted()
        with self.filler.open("ab") as file:
            size, step = 0, 1 << 30
            while step >= 4096:
                try:
                    os.posix_fallocate(file.fileno(), size, step)
                    size += step
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 2

    def unmount(self) -> None:
        loop, state = self.loop, Path("/sys/fs/ext4", Path(self.device).name)
        loop.until("umount", lambda: loop.attempt("umount", str(self.path)).status == 0)
        loop.until(f"{self.device} to be free", lambda: not state.exists())


class Machine:
    def __init__(self, loop: Loop, name: str, number: int, disk: bool = False) -> None:
        self.loop, self.name, self.address = loop, name, f"10.0.0.{number}"
        self.disk = Disk(loop, name) if disk else None
        self.clock = ROOT / f"{name}.clock"
        self.commands: dict[str, list[str]] = {}
        self.daemons: dict[str, Process] = {}
        self.processes: list[Process] = []
        self.powered = self.running = False
        self.sick_until = -math.inf  # while its disk is dead or its log damaged
        self.set_clock(0)

    def set_clock(self, offset_seconds: int) -> None:
        """Running programs see the step within two seconds; etcd never does."""
        new = self.clock.with_suffix(".new")
        new.write_text(f"{offset_seconds:+}\n")
        new.replace(self.clock)

    def inside(self, *command: str) -> list[str]:
        return [
            *("nsenter", f"--net=/run/netns/{self.name}", "env"),
            "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1",
            f"FAKETIME_TIMESTAMP_FILE={self.clock}",
            *("FAKETIME_CACHE_DURATION=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"),
            "NO_FAKE_STAT=1",
            f"XDG_CACHE_HOME={ROOT}/{self.name}.cache",
            *command,
        ]

    def spawn(
        self,
        name: str,
        command: list[str],
        listener: Listener | None = None,
        fed: bool = False,
    ) -> Process:
        process = Process(self.loop, name, self.inside(*command), listener, fed)
        self.processes = [p for p in self.processes if not p.has_ended()] + [process]
        return process

    def start(self) -> None:
        """Bring back whatever is off, frozen, dead or full."""
        if self.disk and self.disk.dead:
            self.power_off()
        if not self.powered:
            self.power_on()
        if self.disk:
            self.disk.filler.unlink(missing_ok=True)
        self.signal(signal.SIGCONT)
        for name, command in self.commands.items():
            if name not in self.daemons or self.daemons[name].killed:
                self.daemons[name] = self.spawn(f"{self.name} {name}", command)
        self.running = True

    def signal(self, number: signal.Signals) -> None:
        self.running = False
        for process in self.processes:
            process.signal(number)

    def power_on(self) -> None:
        script = f"""
            ip netns add {self.name}
            ip link add {self.name} up type veth peer name eth netns {self.name}
            ip address add {ROUTER} peer {self.address} dev {self.name}
            ip -n {self.name} link set eth up
            ip -n {self.name} address add {self.address} peer {ROUTER} dev eth
            ip -n {self.name} link set lo up
            ip -n {self.name} route add default via {ROUTER}"""
        self.loop.run("sh", "-ec", script)
        if self.disk:
            self.disk.mount()
        self.powered = True

    def power_off(self) -> None:
        """Its sockets go with its network, so no peer hears of their end."""
        if not self.powered:
            return
        self.signal(signal.SIGSTOP)
        self.powered = False
        if self.disk:
            self.disk.shut_down()
        self.loop.run("ip", "link", "delete", self.name)
        self.signal(signal.SIGKILL)
        for process in self.processes:
            self.loop.until(f"{process.name} to die", process.has_ended)
        self.loop.run("ip", "netns", "delete", self.name)
        if self.disk:
            self.disk.unmount()


class Network:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.cuts: set[tuple[str, str]] = set()

    def change(self, verb: str, pairs: Iterable[tuple[str, str]]) -> None:
        batch = ROOT / "rules"
        rules = (f"rule {verb} from {a} to {b} blackhole\n" for a, b in pairs)
        batch.write_text("".join(rules))
        self.loop.run("ip", "-batch", str(batch))

    def cut(self, one: Machine, others: Iterable[Machine], both_ways: bool = True) -> None:
        """Drop packets in silence."""
        pairs = {(one.address, other.address) for other in others if other is not one}
        if both_ways:
            pairs |= {(b, a) for a, b in pairs}
        self.change("add", pairs - self.cuts)
        self.cuts |= pairs

    def mend(self) -> None:
        self.change("delete", self.cuts)
        self.cuts.clear()
