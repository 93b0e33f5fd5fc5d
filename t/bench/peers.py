"""Redis Streams and NATS JetStream: unpacked in the build, run on loopback.

Each server starts empty, with one stream named s, kept in files.
"""

import json
import socket
import subprocess
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from harness import Bench, Failure, wait_for

LOOPBACK = "127.0.0.1"
UNPACK = Path(__file__).resolve().parents[1] / "tools" / "unpack"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def unpacked(bench: Bench, name: str, packages: list[str]) -> str:
    """Unpack them in the build; gives the variables that their programs need."""
    root = bench.build / "peers" / name
    if subprocess.run([UNPACK, root, *packages]).returncode != 0:
        raise Failure(f"cannot unpack {name}")
    libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    return f"PATH='{root}/usr/bin:{root}/usr/sbin' LD_LIBRARY_PATH='{libraries}'"


class Peer(ABC):
    name: str
    scheme: str
    packages: list[str]

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.port = free_port()
        self.address = f"{self.scheme}:{self.port}"  # for the load programs

    @abstractmethod
    def command(self) -> str:
        """The server's command line."""

    @abstractmethod
    def create_stream(self) -> None:
        """Make the stream s."""

    @abstractmethod
    def create_group(self, name: str) -> None:
        """Make a group that will read the stream from its start."""

    @abstractmethod
    def prepare_follower(self) -> None:
        """Do what the latency probe needs before it can wait for messages."""

    @abstractmethod
    def stored(self) -> int:
        """The number of messages in the stream."""

    @contextmanager
    def running(self) -> Iterator[int]:
        """Gives the process id."""
        settings = unpacked(self.bench, self.scheme, self.packages)
        with self.bench.started(
            f"{settings} exec {self.command()} >out/{self.scheme}.log 2>&1"
        ) as server:
            wait_for(f"{self.name} to listen", lambda: is_listening(self.port))
            self.create_stream()
            yield server.pid

    @contextmanager
    def replies_to(self, request: str) -> Iterator[BinaryIO]:
        with socket.create_connection((LOOPBACK, self.port), 30) as connection:
            connection.sendall(request.encode())
            with connection.makefile("rb") as replies:
                yield replies


class Redis(Peer):
    name = "Redis"
    scheme = "redis"
    packages = ["redis-server", "redis-tools"]

    def __init__(self, bench: Bench, appendfsync: str = "no") -> None:
        super().__init__(bench)
        self.appendfsync = appendfsync

    def command(self) -> str:
        return (
            f"redis-server --bind {LOOPBACK} --port {self.port} --dir out --save '' "
            f"--appendonly yes --appendfsync {self.appendfsync} "
            "--auto-aof-rewrite-percentage 0"
        )

    def call(self, command: str) -> str:
        with self.replies_to(f"{command}\r\n") as replies:
            reply = replies.readline().decode().strip()
        if not reply.startswith(("+", ":")):
            raise Failure(f"Redis: {command}: {reply}")
        return reply[1:]

    def create_stream(self) -> None:
        self.call("XGROUP CREATE s unused 0 MKSTREAM")

    def create_group(self, name: str) -> None:
        self.call(f"XGROUP CREATE s {name} 0")

    def prepare_follower(self) -> None:
        """XREAD needs nothing."""

    def stored(self) -> int:
        return int(self.call("XLEN s"))

    def pending(self, group: str) -> int:
        """How many messages the group has taken and not acknowledged."""
        with self.replies_to(f"XPENDING s {group}\r\n") as replies:
            replies.readline()
            return int(replies.readline()[1:])


class Nats(Peer):
    """Flushes every two minutes and cannot be made to flush each message."""

    name = "NATS"
    scheme = "nats"
    packages = ["nats-server"]

    def command(self) -> str:
        return f"nats-server -a {LOOPBACK} -p {self.port} -js -sd out"

    def call(self, endpoint: str, **fields: object) -> dict[str, Any]:
        body = json.dumps(fields) if fields else ""
        with self.replies_to(
            'CONNECT {"verbose":false}\r\nSUB reply 1\r\n'
            f"PUB $JS.API.{endpoint} reply {len(body)}\r\n{body}\r\n"
        ) as replies:
            head = next((line for line in replies if line.startswith(b"MSG ")), None)
            if head is None:
                raise Failure(f"NATS: {endpoint}: no reply")
            reply: dict[str, Any] = json.loads(replies.read(int(head.split()[-1])))
        if "error" in reply:
            raise Failure(f"NATS: {endpoint}: {reply['error']}")
        return reply

    def create_consumer(self, name: str, **config: object) -> None:
        config["durable_name"] = name
        self.call(f"CONSUMER.DURABLE.CREATE.s.{name}", stream_name="s", config=config)

    def create_stream(self) -> None:
        self.call("STREAM.CREATE.s", name="s", subjects=["s"], storage="file")

    def create_group(self, name: str) -> None:
        self.create_consumer(name, ack_policy="none")

    def prepare_follower(self) -> None:
        self.create_consumer("follower", ack_policy="none", deliver_subject="out")

    def stored(self) -> int:
        return int(self.call("STREAM.INFO.s")["state"]["messages"])
