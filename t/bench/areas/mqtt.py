"""mq-mqtt beside mosquitto, over loopback TCP."""

import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from harness import TIMEOUT_SECONDS, Bench, Input, expect, wait_for
from peers import LOOPBACK, free_port, is_listening, unpacked
from report import Result, Target, megabytes, per_second

IDLE_CLIENTS = 5000
MESSAGES = {1: 20_000, 100: 100_000}  # by the number that the publisher has in flight
TUNINGS = [
    "set_tcp_nodelay true\nmax_inflight_messages 1000",
    "set_tcp_nodelay false\nmax_inflight_messages 20",
]
MANY_FILES = "ulimit -n hard"

NOTES = """\
In mqtt one client publishes at QoS 1, and the time runs until another has
acknowledged it all.  mq-mqtt has --flush none: it writes each message to its log
before PUBACK, and does not flush.  mosquitto stores nothing, queues without limit,
and counts with the better of two tunings.  The memory is the server's resident set;
each idle client has a filter of its own."""

Running = tuple[int, int]  # the port and the process
Server = Callable[[Bench], AbstractContextManager[Running]]


@contextmanager
def listening(bench: Bench, port: int, command: str) -> Iterator[Running]:
    with bench.started(f"{MANY_FILES}; {command} 2>out/server.log") as server:
        wait_for("the server to listen", partial(is_listening, port))
        yield port, server.pid


def gateway(bench: Bench) -> AbstractContextManager[Running]:
    port = free_port()
    bench.new_store()
    options = f"-l {LOOPBACK}:{port} --max-connections {2 * IDLE_CLIENTS}"
    return listening(bench, port, f"exec mq-mqtt --flush none {options}")


def mosquitto(bench: Bench, tuning: str = "") -> AbstractContextManager[Running]:
    port = free_port()
    bench.clear()
    (bench.out / "mosquitto.conf").write_text(
        f"listener {port} {LOOPBACK}\nallow_anonymous true\nlog_dest none\n"
        f"max_queued_messages 0\n{tuning}\n"
    )
    settings = unpacked(bench, "mosquitto", ["mosquitto"])
    return listening(bench, port, f"{settings} exec mosquitto -c out/mosquitto.conf")


def await_ready(load: "subprocess.Popen[str]") -> None:
    assert load.stdout is not None
    expect("the clients", load.stdout.readline(), "ready\n")


def rate(
    bench: Bench, server: Server, lines: Input, window: int, session: str
) -> float:
    with server(bench) as (port, _):
        bench.warm_memory(lines.size)
        taken, output = bench.timed(
            f"exec 3< <(mqtt subscribe {port} {lines.count} {session}); read -u 3; "
            f"mqtt publish {port} {lines.name} {lines.count} {window}; cat <&3"
        )
    expect("bytes delivered", output, str(lines.body_bytes))
    if server is gateway:
        bench.expect_stored(lines.count, lines.size)
    return lines.count / taken


def qos1(bench: Bench) -> Iterator[Result]:
    """QoS 1, published and delivered"""
    for sample in bench.samples:
        for window, session in (1, "clean"), (100, "clean"), (100, "stored"):
            lines = bench.input(sample, bench.scaled(MESSAGES[window], least=100))
            servers: dict[str, Server] = {"mq": gateway}
            servers |= {t: partial(mosquitto, tuning=t) for t in TUNINGS}
            rates = bench.medians(
                {
                    name: partial(rate, bench, server, lines, window, session)
                    for name, server in servers.items()
                }
            )
            yield Result(
                f"{window} in flight, {session}",
                sample.label,
                per_second,
                rates["mq"],
                Target(">=", 1),
                ("mosquitto", max(rates[tuning] for tuning in TUNINGS)),
            )


def idle(bench: Bench) -> Iterator[Result]:
    """the memory for 5,000 idle subscribers"""
    count = min(IDLE_CLIENTS, bench.scaled(IDLE_CLIENTS))
    for name, server in ("mq-mqtt", gateway), ("mosquitto", mosquitto):
        with server(bench) as (port, pid):
            load = (
                f"{MANY_FILES}; exec timeout {TIMEOUT_SECONDS} mqtt idle {port} {count}"
            )
            with bench.started(load) as clients:
                await_ready(clients)
                status = Path(f"/proc/{pid}/status").read_text()
        size = 1024 * int(re.findall(r"VmRSS:\s*(\d+)", status)[0])
        target = Target("<=", 500e6) if server is gateway else None
        yield Result(f"{count} on {name}", "", megabytes, size, target)


ROWS = {
    "mqtt-qos1": qos1,
    "mqtt-idle": idle,
}
