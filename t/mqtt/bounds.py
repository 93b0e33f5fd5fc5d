"""Clients that make the gateway hold much.  Each fails unless it is served well."""

import signal
import socket
import subprocess
import sys
from contextlib import suppress

from raw import (
    PUBACK,
    PUBREC,
    PUBREL,
    SUBACK,
    SUBSCRIBE,
    UNSUBACK,
    UNSUBSCRIBE,
    Raw,
    packet,
    short,
    string,
)
from stock import V3, V5

RETAIN = 0x01


def append(topic: str, bodies: list[bytes]) -> None:
    subprocess.run(["mq-append", topic], input=b"\n".join(bodies) + b"\n", check=True)


def numbered(count: int, size: int) -> list[bytes]:
    return [(b"%d" % n).ljust(size, b".") for n in range(count)]


def collect(raw: Raw, bodies: list[bytes]) -> None:
    for body in bodies:
        delivery = raw.delivery()
        assert delivery.payload == body, (delivery.payload[:9], body[:9])
        raw.acknowledge(PUBACK, delivery.identifier)
    assert raw.ping() == []


def stay(word: str) -> None:
    print(word, flush=True)
    signal.pause()


def owe(port: int, count: int, qos: int) -> None:
    """Stored sessions are each sent one message of 1 MiB, and do not answer."""
    clients = [Raw(port, V3).connect(f"c{n}", lasting=True) for n in range(count)]
    for raw in clients:
        raw.subscribe("t", qos)
    append("t", numbered(1, 1 << 20))
    for raw in clients:
        assert raw.delivery().identifier == 1


def repay(port: int, count: int, qos: int) -> None:
    """Those sessions are sent it again."""
    clients = [Raw(port, V3).connect(f"c{n}", lasting=True) for n in range(count)]
    for raw in clients:
        d = raw.delivery()
        assert (d.identifier, d.qos, d.is_duplicate) == (1, qos, True)
        assert [d.payload] == numbered(1, 1 << 20)
        raw.acknowledge(PUBACK if qos == 1 else PUBREC, 1)


def release(port: int) -> None:
    """The first of them is told that its packet id is free."""
    raw = Raw(port, V3).connect("c0", lasting=True)
    assert raw.expect(PUBREL).identifier == 1
    assert raw.ping() == []


def stall(port: int, count: int) -> None:
    """Each sends as much of a large message as it can, but not its end."""
    clients = [Raw(port, V3).connect(f"c{n}") for n in range(count)]
    upload = clients[0].publish_packet("t", bytes(15 << 20), 1)[:-9]
    for raw in clients:
        raw.socket.settimeout(0.2)
        with suppress(socket.timeout, ConnectionError):
            raw.send(upload)
    stay("stalled")


def lag(port: int, count: int) -> None:
    """Each has a topic of its own, and acknowledges nothing until all is stored."""
    bodies = numbered(100, 20_000)
    clients = [Raw(port, V5).connect(f"c{n}", ReceiveMaximum=2) for n in range(count)]
    for n, raw in enumerate(clients):
        raw.subscribe(f"t{n}")
    for n, raw in enumerate(clients):
        append(f"t{n}", bodies)
    for raw in clients:
        collect(raw, bodies)


def desert(port: int) -> None:
    """A member of a share leaves with messages that are no longer in memory."""
    bodies = numbered(20, 20_000)
    first = Raw(port, V3).connect("first")
    first.subscribe("$share/g/jobs")
    append("jobs", bodies)
    for _ in bodies:
        first.delivery()
    lag(port, 2)
    second = Raw(port, V3).connect("second")
    second.subscribe("$share/g/jobs")
    first.close()
    collect(second, bodies)


def chain(port: int) -> None:
    """The one member of a share that is behind adds a job with each PUBACK."""
    bodies = numbered(100, 50_000)
    raw = Raw(port, V5).connect("worker", ReceiveMaximum=1)
    raw.subscribe("$share/g/jobs")
    append("jobs", bodies)
    more = [b"more %d" % n for n in range(len(bodies))]
    for n, body in enumerate(bodies + more):
        job = raw.delivery()
        assert job.payload == body, f"job {n} is {job.payload[:20]!r}"
        added = [raw.publish_packet("jobs", new, 1, n + 1) for new in more[n : n + 1]]
        raw.send(packet(PUBACK, short(job.identifier)), *added)


def fill(port: int) -> None:
    """Retain messages, and then leave sessions, until each is refused."""
    raw = Raw(port, V5).connect("filler")
    for n in range(1000):
        message = raw.publish_packet(f"kept/{n}", bytes(50_000), 1)
        raw.send(bytes([message[0] | RETAIN]), message[1:])
        if (reason := raw.expect(PUBACK).reason) != 0:
            break
    print(n, hex(reason))
    try:
        for n in range(1000):
            Raw(port, V5).connect(f"c{n}", lasting=True).close()
    except PermissionError as refusal:
        print(refusal)


def bytes_read(pid: int) -> int:
    with open(f"/proc/{pid}/io") as counts:
        return int(counts.readline().split()[1])


def ignore(port: int, pid: int) -> None:
    """The gateway reads a topic only from its subscription on, and until its end."""
    bulk = numbered(100, 100_000)
    raw = Raw(port, V3).connect("c")
    raw.subscribe("quiet")
    before = bytes_read(pid)
    append("busy", bulk)
    raw.subscribe("busy")
    append("busy", [b"new"])
    collect(raw, [b"new"])
    raw.send(packet(UNSUBSCRIBE, short(2) + string("busy")))
    raw.expect(UNSUBACK)
    raw.subscribe("another")  # so that the change is made now
    append("busy", bulk)
    append("quiet", [b"last"])
    collect(raw, [b"last"])
    assert (count := bytes_read(pid) - before) < 2_000_000, count


def spread(port: int) -> None:
    """Subscribe to more topics than the gateway names to its store."""
    clients = [Raw(port, V3).connect(f"c{n}") for n in range(2)]
    for n, raw in enumerate(clients):
        filters = b"".join(string(f"t{n}-{i}") + b"\1" for i in range(600))
        raw.send(packet(SUBSCRIBE, short(1) + filters))
        assert set(raw.expect(SUBACK).body[2:]) == {1}
    for n, raw in enumerate(clients):
        for i in 0, 599:
            append("other", [b"unwanted"])
            append(f"t{n}-{i}", [b"wanted"])
            collect(raw, [b"wanted"])


def mix(port: int) -> None:
    """Pipeline to two topics, and print the replies that refuse."""
    raw = Raw(port, V5).connect("c")
    bodies = [bytes(2000) if n in (7, 8, 31) else b"%d" % n for n in range(1, 41)]
    raw.send(
        *(
            raw.publish_packet(("small", "large")[n % 5 == 0], body, 1, n)
            for n, body in enumerate(bodies, 1)
        )
    )
    for n in range(1, 41):
        assert (reply := raw.expect(PUBACK)).identifier == n
        if reply.reason != 0:
            print(n)


globals()[sys.argv[1]](*map(int, sys.argv[2:]))
