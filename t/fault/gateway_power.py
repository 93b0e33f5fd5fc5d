"""usage: gateway_power.py before|after mqtt|stomp directory|remote

Each case has a store of its own under ./disk.  "before" gets one acknowledgement
from a gateway, and kills it at once so that nothing is flushed later.  The caller
then cuts the power.  "after" requires that what was acknowledged is there.

Each case is also run with --flush none, and must then be lost.  That shows that
the case depends on the gateway's flush, and not on some other.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).parent.parent
sys.path += [str(TESTS / "mqtt"), str(TESTS / "stomp")]

import clients as stomp  # noqa: E402
import raw as mqtt  # noqa: E402
from stock import V3, V5  # noqa: E402


@dataclass
class Case:
    name: str
    act: Callable[[int], object]  # given the gateway's port
    survives: Callable[[int], bool]
    always_flushed: bool = False  # by the store, whatever --flush says


def output(*command: str) -> list[str]:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def holds(**topics: str) -> Callable[[int], bool]:
    return lambda _: all(output("mq-tail", t) == text.split() for t, text in topics.items())


def mqtt_cases(version: int) -> list[Case]:
    def connect(port: int, name: str = "c", **options: object) -> mqtt.Raw:
        return mqtt.Raw(port, version).connect(name, **options)

    def publish(c: mqtt.Raw, qos: int, body: bytes = b"1", retain: bool = False) -> None:
        packet = c.publish_packet("a", body, qos)
        c.send(bytes([packet[0] | retain]), packet[1:])
        c.expect(mqtt.PUBACK if qos == 1 else mqtt.PUBREC)

    def pipeline(port: int) -> None:
        c = connect(port)
        c.send(
            c.publish_packet("a", b"1", 1, 1),
            c.publish_packet("b", b"2", 2, 2),
            c.publish_packet("c", b"3", 0),
        )
        c.expect(mqtt.PUBACK)
        c.expect(mqtt.PUBREC)

    def is_stored_once(port: int) -> bool:
        stored = holds(a="1")(port)
        publish(connect(port, lasting=True), 2)
        return stored and holds(a="1")(port)

    def release(port: int) -> None:
        publish(c := connect(port, lasting=True), 2)
        c.acknowledge(mqtt.PUBREL, 1)
        c.expect(mqtt.PUBCOMP)

    def has_a_free_id(port: int) -> bool:
        publish(connect(port, lasting=True), 2, b"2")
        return holds(a="1 2")(port)

    def subscribe(port: int) -> mqtt.Raw:
        c = connect(port, lasting=True)
        c.subscribe("a/first")  # the store flushes the group that this makes
        c.subscribe("a")
        return c

    def unsubscribe(port: int) -> None:
        c = subscribe(port)
        c.subscribe("b")  # that flush also covers the subscription to a
        head = mqtt.short(2) + c.extras(mqtt.UNSUBSCRIBE)
        c.send(mqtt.packet(mqtt.UNSUBSCRIBE, head + mqtt.string("a")))
        c.expect(mqtt.UNSUBACK)

    def is_subscribed(port: int) -> bool:
        c = connect(port, lasting=True)
        c.subscribe("a/first")
        c.send(c.publish_packet("a", b"1", 1, 1), c.publish_packet("a/first", b"2", 1, 2))
        return c.delivery().payload == b"1"

    def is_retained(port: int) -> bool:
        c = connect(port)
        c.subscribe("a")
        publish(c, 1, b"later")
        return c.delivery().payload == b"1"

    def has_left_a_will(port: int) -> bool:
        # The wills that were due at the start are published before this one.
        watcher = connect(port, "watcher")
        watcher.subscribe("b")
        connect(port, "other", will="b").close()
        watcher.delivery()
        return holds(a="gone")(port)

    cases = [
        Case("puback", lambda port: publish(connect(port), 1), holds(a="1")),
        Case("pubrec", lambda port: publish(connect(port, lasting=True), 2), is_stored_once),
        Case("pubcomp", release, has_a_free_id),
        Case("pipeline", pipeline, holds(a="1", b="2")),
        Case(
            "connack",
            lambda port: connect(port, lasting=True),
            lambda port: connect(port, lasting=True).resumed,
        ),
        Case("suback", subscribe, is_subscribed),
        Case("unsuback", unsubscribe, lambda port: not is_subscribed(port)),
        Case("retained", lambda port: publish(connect(port), 1, retain=True), is_retained),
        Case("will", lambda port: kept.append(connect(port, will="a")), has_left_a_will),
    ]
    for case in cases:
        case.name += f"-{version}"
    return cases


kept: list[object] = []  # connections that must outlast their gateway


def stomp_cases() -> list[Case]:
    def connect(port: int) -> stomp.Raw:
        kept.append(c := stomp.Raw(sock=socket.create_connection(("127.0.0.1", port))))
        return c

    def ask(c: stomp.Raw, head: str, before: str = "", body: str = "") -> None:
        c.send(f"{before}{head}\nreceipt:r\n\n{body}\0".encode())
        c.hears(b"RECEIPT", b"receipt-id:r")

    def send(topic: str, body: str, *headers: str) -> str:
        return "\n".join(["SEND", f"destination:/queue/{topic}", *headers, "", body + "\0"])

    def after_a_send(head: str) -> Callable[[int], None]:
        def act(port: int) -> None:
            c = connect(port)
            ask(c, "SUBSCRIBE\nid:1\ndestination:/topic/a")
            c.send(send("a", "1").encode())
            c.hears(b"MESSAGE")  # so the SEND was read by itself
            ask(c, head)

        return act

    def commit(port: int) -> None:
        sends = send("a", "1", "transaction:t") + send("b", "2", "transaction:t")
        ask(connect(port), "COMMIT\ntransaction:t", "BEGIN\ntransaction:t\n\n\0" + sends)

    def answer(head: str, before: str = "") -> Callable[[int], None]:
        """{} stands for the id of the one job."""

        def act(port: int) -> None:
            c = connect(port)
            c.send(b"SUBSCRIBE\nid:1\ndestination:/queue/jobs\nack:client\n\n\0")
            lines = c.hears(b"MESSAGE")[0]
            job = next(line[4:].decode() for line in lines if line.startswith(b"ack:"))
            ask(c, head.format(job), before.format(job))

        return act

    def is_done(_: int) -> bool:
        return output("mq-tail", "-g", "stomp", "--peek", "jobs") == []

    in_transaction = "BEGIN\ntransaction:t\n\n\0ACK\nid:{}\ntransaction:t\n\n\0"
    to_a, to_b = "SEND\ndestination:/queue/a", "SEND\ndestination:/queue/b"
    return [
        Case("send", lambda port: ask(connect(port), to_a, body="1"), holds(a="1")),
        Case(
            "pipeline",
            lambda port: ask(connect(port), to_b, send("a", "1"), "2"),
            holds(a="1", b="2"),
        ),
        Case("later-receipt", after_a_send("BEGIN\ntransaction:t"), holds(a="1")),
        Case("disconnect", after_a_send("DISCONNECT"), holds(a="1")),
        Case("commit", commit, holds(a="1", b="2"), always_flushed=True),
        Case("ack", answer("ACK\nid:{}"), is_done),
        Case("ack-again", answer("ACK\nid:{}", "ACK\nid:{}\n\n\0"), is_done),
        Case("ack-commit", answer("COMMIT\ntransaction:t", in_transaction), is_done),
        Case("ack-disconnect", answer("DISCONNECT", "ACK\nid:{}\n\n\0"), is_done),
        Case("nack", answer("NACK\nid:{}\nrequeue:false"), is_done),
        Case(
            "durable",
            lambda port: ask(connect(port), "SUBSCRIBE\nid:1\ndestination:/topic/a\ndurable:true"),
            lambda _: "stomp-id.a.1" in output("mq-group", "list"),
            always_flushed=True,
        ),
    ]


@contextmanager
def gateway(protocol: str, remote: bool, options: list[str]) -> Iterator[int]:
    """Yield its port.  It and its server are one process group, killed together."""
    started: list[subprocess.Popen[str]] = []

    def start(*command: str) -> int:
        process = subprocess.Popen(
            [*command, "-l", "127.0.0.1:0"],
            stderr=subprocess.PIPE,
            text=True,
            process_group=started[0].pid if started else 0,
        )
        started.append(process)
        said = ""
        while "listening on" not in said:
            line = process.stderr.readline()
            assert line, said
            said += line
        return int(said.rsplit(":", 1)[1])

    try:
        store = ["-s", f"tcp://127.0.0.1:{start('mq-serve')}"] if remote else []
        yield start(f"mq-{protocol}", *store, *options)
    finally:
        os.killpg(started[0].pid, signal.SIGKILL)
        for process in started:
            process.communicate()


def main(phase: str, protocol: str, reach: str) -> None:
    remote = reach == "remote"
    cases = stomp_cases() if protocol == "stomp" else mqtt_cases(V3) + mqtt_cases(V5)
    wrong = []
    for case in cases:
        for options in [], ["--flush", "none"]:
            os.environ["MQ_STORE"] = name = f"disk/{case.name}{''.join(options)}"
            if phase == "before":
                subprocess.run(["mq-append", "jobs"], input=b"job", check=True)
                for topic in "ab":
                    output("mq-topic", "create", topic)
            with gateway(protocol, remote, options) as port:
                if phase == "before":
                    kept.append(case.act(port))
                elif (found := case.survives(port)) != (not options or case.always_flushed):
                    wrong.append(f"{name} {'survived' if found else 'is lost'}")
    sys.exit("\n".join(wrong) or None)


main(*sys.argv[1:])
