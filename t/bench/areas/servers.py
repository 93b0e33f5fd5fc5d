"""What the four servers spend on each request and on each client."""

import http.client
import json
import select
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from areas.pipe import lockstep_rate
from harness import Bench, Failure, Input, Sample, expect, wait_for
from peers import LOOPBACK, Redis, free_port, is_listening, unpacked
from report import Result, Target, megabytes, microseconds, per_second
from usage import cpu_seconds, status_number

REQUESTS = 20_000
CLIENTS = 16
POST_SECONDS = 2
MESSAGES = {1: 20_000, 100: 100_000}  # by the number that the publisher has in flight
FANOUT = 500
SHARERS = 200
WORKERS = 50
IDLE_CLIENTS = 10_000
IDLE_SECONDS = 12
STALLED_CLIENTS = 40
MAX_MEMORY = 256 << 20
TUNINGS = [
    "set_tcp_nodelay true\nmax_inflight_messages 1000",
    "set_tcp_nodelay false\nmax_inflight_messages 20",
]
MANY_FILES = "ulimit -n hard"
SCHEMES = {"mq-serve": "tcp", "mq-http": "http", "mq-mqtt": "mqtt", "mq-stomp": "stomp"}

NOTES = """\
In servers every client crosses loopback TCP, and nothing is flushed unless the row
says so; Redis then has appendfsync always.  One process drives all the clients of
either side.  CPU is the server's, in all its threads, for each message.  wrk posts
the sample's first line again and again.  MQTT is at QoS 1, and the time runs until
the subscribers have acknowledged it all.  mq-mqtt writes each message to its log
before PUBACK; mosquitto stores nothing, queues without limit, and counts with the
better of two tunings.  Each idle MQTT client has a filter of its own; half of the
idle clients of mq-serve are in a group each, and half of mq-stomp's share a queue."""


class Cost(NamedTuple):
    rate: float
    cpu: float  # the server's seconds for each message


@dataclass(frozen=True)
class Server:
    program: str
    port: int
    pid: int
    tls: bool = False

    @property
    def address(self) -> str:
        """As the load programs take it."""
        if self.program == "mq-serve":
            return f"{'tls' if self.tls else 'tcp'}://{LOOPBACK}:{self.port}"
        return f"{SCHEMES.get(self.program, 'mqtt')}:{self.port}"

    @property
    def trust(self) -> str:
        """What a client's script starts with."""
        if not self.tls:
            return ""
        return "export TLS_CA=out/tls.pem MQ_CREDENTIALS=out/credentials; "


Starter = Callable[[Bench, ExitStack], Server]


@contextmanager
def listening(bench: Bench, port: int, command: str) -> Iterator[int]:
    with bench.started(f"{MANY_FILES}; {command} 2>out/server.log") as server:
        wait_for("the server to listen", partial(is_listening, port))
        yield server.pid


def mq(
    program: str, flushed: bool = False, tls: bool = False, topics: int = 1
) -> Starter:
    """Serves a new store.  A topic's setting decides whether it is flushed."""

    def start(bench: Bench, stack: ExitStack) -> Server:
        port = free_port()
        options = "" if program == "mq-serve" else "--flush none"
        bench.clear()
        bench.run(
            f"for t in t $(seq -f t%g {topics - 1}); do "
            f"mq-topic create $t {'flush=sync' if flushed else ''}; done"
        )
        if tls:
            bench.run(
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
                f"-subj /CN=bench -addext subjectAltName=IP:{LOOPBACK} "
                "-keyout out/tls.key -out out/tls.pem 2>/dev/null; "
                "echo tls-ca = tls.pem >out/credentials"
            )
            options += " --tls-cert out/tls.pem --tls-key out/tls.key"
        command = f"exec {program} {options} -l {LOOPBACK}:{port}"
        return Server(
            program, port, stack.enter_context(listening(bench, port, command)), tls
        )

    return start


def mosquitto(tuning: str) -> Starter:
    def start(bench: Bench, stack: ExitStack) -> Server:
        port = free_port()
        bench.clear()
        (bench.out / "mosquitto.conf").write_text(
            f"listener {port} {LOOPBACK}\nallow_anonymous true\nlog_dest none\n"
            f"max_queued_messages 0\n{tuning}\n"
        )
        settings = unpacked(bench, "mosquitto", ["mosquitto"])
        command = f"{settings} exec mosquitto -c out/mosquitto.conf"
        return Server(
            "mosquitto", port, stack.enter_context(listening(bench, port, command))
        )

    return start


def medians(bench: Bench, trials: dict[str, Callable[[], Cost]]) -> dict[str, Cost]:
    cpu: dict[str, list[float]] = {name: [] for name in trials}

    def rate(name: str) -> float:
        cost = trials[name]()
        cpu[name].append(cost.cpu)
        return cost.rate

    rates = bench.medians({name: partial(rate, name) for name in trials})
    return {name: Cost(rates[name], statistics.median(cpu[name])) for name in trials}


def cpu_time(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us"


def rate_result(
    work: str, sample: Sample, costs: dict[str, Cost], other: str, least: float | None
) -> Result:
    target = None if least is None else Target(">=", least)
    baseline = (other, costs[other].rate)
    return Result(work, sample.label, per_second, costs["mq"].rate, target, baseline)


def cpu_result(
    work: str, sample: Sample, costs: dict[str, Cost], other: str, most: float
) -> Result:
    target, baseline = Target("<=", most), (other, costs[other].cpu)
    return Result(
        f"{work}, CPU", sample.label, cpu_time, costs["mq"].cpu, target, baseline
    )


def await_ready(load: "subprocess.Popen[str]") -> None:
    assert load.stdout is not None
    expect("the clients", load.stdout.readline(), "ready\n")


def expect_total(bench: Bench, count: int) -> None:
    expect("messages stored", int(bench.run("mq-tail 't*' | wc -l")), count)


# Request and reply.


def requests_cost(bench: Bench, start: Starter, lines: Input, clients: int) -> Cost:
    count = lines.count * clients
    with ExitStack() as stack:
        server = start(bench, stack)
        before = cpu_seconds(server.pid)
        taken = bench.run(
            f"{server.trust}requests {server.address} {lines.name} {count} {clients}"
        )
        cpu = cpu_seconds(server.pid) - before
    bench.expect_stored(count + clients)
    return Cost(count / float(taken), cpu / count)


def redis_cost(bench: Bench, lines: Input, clients: int, flushed: bool) -> Cost:
    bench.clear()
    redis = Redis(bench, "always" if flushed else "no")
    with redis.running() as pid:
        before = cpu_seconds(pid)
        rate = lockstep_rate(bench, redis.address, lines, clients)
        cpu = cpu_seconds(pid) - before
        expect("messages in Redis", redis.stored(), (lines.count + 1) * clients)
    return Cost(rate, cpu / (lines.count * clients))


def lines_for_each(bench: Bench, sample: Sample, clients: int) -> Input:
    each = REQUESTS if clients == 1 else REQUESTS // 4
    return bench.input(sample, bench.scaled(each, least=100))


def requests(bench: Bench) -> Iterator[Result]:
    """request and reply with mq-serve, from 1 and 16 clients"""
    for sample in bench.samples:
        for clients, flushed in (1, False), (CLIENTS, False), (CLIENTS, True):
            lines = lines_for_each(bench, sample, clients)
            server = mq("mq-serve", flushed)
            costs = medians(
                bench,
                {
                    "mq": partial(requests_cost, bench, server, lines, clients),
                    Redis.name: partial(redis_cost, bench, lines, clients, flushed),
                },
            )
            work = f"{clients} at once{', flushed' if flushed else ''}"
            yield rate_result(work, sample, costs, Redis.name, 1.5 if flushed else 0.95)
            if not flushed:
                yield cpu_result(work, sample, costs, Redis.name, 1)


def post_cost(bench: Bench, start: Starter, lines: Input) -> Cost:
    settings = unpacked(bench, "wrk", ["wrk"])
    with ExitStack() as stack:
        server = start(bench, stack)
        (bench.out / "post.lua").write_text(
            f'wrk.method = "POST"\nwrk.body = io.open("{lines.name}"):read()\n'
        )
        scheme = "https" if server.tls else "http"
        before = cpu_seconds(server.pid)
        report = bench.run(
            f"{settings} wrk -t 1 -c {CLIENTS} -d {bench.scaled(POST_SECONDS)} "
            f"-s out/post.lua {scheme}://{LOOPBACK}:{server.port}/topics/t/messages"
        )
        cpu = cpu_seconds(server.pid) - before
    words = report.split()
    if "Requests/sec:" not in words or "Non-2xx" in words or "errors:" in words:
        raise Failure(f"wrk: {report}")
    answered = int(words[words.index("requests") - 1])
    unanswered = int(bench.run("mq-tail t | wc -l")) - answered
    if not 0 <= unanswered <= CLIENTS:
        raise Failure(f"messages stored, less those answered: {unanswered}")
    return Cost(float(words[words.index("Requests/sec:") + 1]), cpu / answered)


def post(bench: Bench) -> Iterator[Result]:
    """a POST for each message, from 16 clients"""
    for sample in bench.samples:
        lines = lines_for_each(bench, sample, CLIENTS)
        for flushed in False, True:
            costs = medians(
                bench,
                {
                    "mq": partial(post_cost, bench, mq("mq-http", flushed), lines),
                    Redis.name: partial(redis_cost, bench, lines, CLIENTS, flushed),
                },
            )
            work = f"{CLIENTS} at once{', flushed' if flushed else ''}"
            yield rate_result(work, sample, costs, Redis.name, 1.2 if flushed else 0.8)


def post_seconds(bench: Bench, beside_waiter: bool) -> float:
    """The median time of a POST."""
    times = []
    with ExitStack() as stack:
        port = mq("mq-http")(bench, stack).port
        client, waiter = (http.client.HTTPConnection(LOOPBACK, port) for _ in "12")
        stack.callback(client.close)
        stack.callback(waiter.close)
        if beside_waiter:
            waiter.request("POST", "/topics/t/messages?replicas=1", b"waits")
            time.sleep(0.1)  # for it to start waiting; it is not written meanwhile
        for _ in range(bench.scaled(500, least=10)):
            start = time.perf_counter()
            client.request("POST", "/topics/t/messages", b"passes")
            with client.getresponse() as reply:
                reply.read()
                expect("the status", reply.status, 201)
            times.append(time.perf_counter() - start)
        if beside_waiter and select.select([waiter.sock], [], [], 0)[0]:
            raise Failure("the POST that lacks a replica did not wait")
    return statistics.median(times)


def beside(bench: Bench) -> Iterator[Result]:
    """a POST beside one that waits for a missing replica"""
    times = bench.medians(
        {name: partial(post_seconds, bench, name == "mq") for name in ("mq", "alone")}
    )
    baseline = ("alone", times["alone"])
    yield Result("one POST", "", microseconds, times["mq"], Target("<=", 2), baseline)


# Publishing and subscribing.


def stream_cost(
    bench: Bench,
    start: Starter,
    lines: Input,
    window: int,
    topics: int = 1,
    subscribers: int = 0,
    session: str = "clean",
) -> Cost:
    copies = 1 if session == "shared" else subscribers
    with ExitStack() as stack:
        server = start(bench, stack)
        bench.warm_memory(lines.size)
        if subscribers > 0:
            load = stack.enter_context(
                bench.started(
                    f"{server.trust}exec timeout 300 clients subscribe {server.address} "
                    f"{lines.count * copies} {subscribers} {session}"
                )
            )
            await_ready(load)
        before = cpu_seconds(server.pid)
        taken, _ = bench.timed(
            f"{server.trust}clients publish {server.address} {lines.name} "
            f"{lines.count} {window} {topics}"
        )
        if subscribers > 0:
            published = time.perf_counter()
            output, _ = load.communicate()
            taken += time.perf_counter() - published
            expect("bytes delivered", output, f"{lines.body_bytes * copies}\n")
        cpu = cpu_seconds(server.pid) - before
    if server.program != "mosquitto":
        expect_total(bench, lines.count)
    return Cost(lines.count / taken, cpu / lines.count)


def against_mosquitto(
    bench: Bench, lines: Input, window: int, subscribers: int, session: str
) -> dict[str, Cost]:
    servers = {"mq": mq("mq-mqtt")} | {t: mosquitto(t) for t in TUNINGS}
    costs = medians(
        bench,
        {
            name: partial(
                stream_cost, bench, start, lines, window, 1, subscribers, session
            )
            for name, start in servers.items()
        },
    )
    tuned = [costs[tuning] for tuning in TUNINGS]
    best = Cost(max(c.rate for c in tuned), min(c.cpu for c in tuned))
    return {"mq": costs["mq"], "mosquitto": best}


def qos1(bench: Bench) -> Iterator[Result]:
    """MQTT at QoS 1, published and delivered"""
    for sample in bench.samples:
        for window, session in (1, "clean"), (100, "clean"), (100, "stored"):
            lines = bench.input(sample, bench.scaled(MESSAGES[window], least=100))
            costs = against_mosquitto(bench, lines, window, 1, session)
            work = f"{window} in flight, {session}"
            yield rate_result(work, sample, costs, "mosquitto", 1.1)


def fanout(bench: Bench) -> Iterator[Result]:
    """MQTT to 500 subscribers, one in flight"""
    sample = bench.samples[0]
    lines = bench.input(sample, bench.scaled(400, least=10))
    costs = against_mosquitto(bench, lines, 1, FANOUT, "clean")
    yield cpu_result(f"to {FANOUT}", sample, costs, "mosquitto", 1)


def alternate(bench: Bench) -> Iterator[Result]:
    """STOMP and MQTT, pipelined to 2 or 100 topics in turn"""
    sample = bench.samples[0]
    lines = bench.input(sample, bench.scaled(MESSAGES[100], least=1000))
    for program in "mq-stomp", "mq-mqtt":
        for flushed in False, True:
            costs = medians(
                bench,
                {
                    f"{n}": partial(
                        stream_cost, bench, mq(program, flushed, topics=n), lines, 1000, n
                    )
                    for n in (1, 2, 100)
                },
            )
            for n in "2", "100":
                work = f"{program}, {n} topics{', flushed' if flushed else ''}"
                pair = {"mq": costs[n], "one topic": costs["1"]}
                yield cpu_result(work, sample, pair, "one topic", 2)


def workers_cost(bench: Bench, lines: Input, workers: int) -> Cost:
    def shown(field: str) -> int:
        return int(json.loads(bench.run("mq-group show -j g"))[field])

    with ExitStack() as stack:
        server = mq("mq-serve")(bench, stack)
        bench.run("mq-group seek g t earliest")
        work = f"mq-work -s {server.address} -f -g g --coprocess t -- answer"
        stack.enter_context(
            bench.started(f"for _ in {{1..{workers}}}; do {work} & done; wait")
        )
        wait_for("the workers", lambda: shown("members") == workers)
        before = cpu_seconds(server.pid)
        taken = bench.run(f"requests {server.address} {lines.name} {lines.count} 1")
        wait_for("the last job", lambda: shown("lag") == 0)
        cpu = cpu_seconds(server.pid) - before
    return Cost(lines.count / float(taken), cpu / lines.count)


def share(bench: Bench) -> Iterator[Result]:
    """200 subscribers or 50 workers on one queue, one message in flight"""
    sample = bench.samples[0]
    lines = bench.input(sample, bench.scaled(REQUESTS // 4, least=100))
    for program in "mq-stomp", "mq-mqtt":
        cost = partial(stream_cost, bench, mq(program), lines, 1, 1, session="shared")
        costs = medians(bench, {"mq": partial(cost, SHARERS), "one": partial(cost, 1)})
        yield cpu_result(f"{SHARERS} on {program}", sample, costs, "one", 2)
    work = partial(workers_cost, bench, lines)
    costs = medians(bench, {"mq": partial(work, WORKERS), "one": partial(work, 1)})
    yield cpu_result(f"{WORKERS} on mq-serve", sample, costs, "one", 2)


def tls(bench: Bench) -> Iterator[Result]:
    """one row for each server, over TLS"""
    sample = bench.samples[0]
    each = lines_for_each(bench, sample, CLIENTS)
    lines = bench.input(sample, bench.scaled(MESSAGES[100], least=100))
    stream = partial(stream_cost, bench, lines=lines, window=100, subscribers=1)
    rows: list[tuple[str, str, Callable[[Starter], Cost]]] = [
        ("mq-serve", "16 at once", lambda s: requests_cost(bench, s, each, CLIENTS)),
        ("mq-http", "16 at once", lambda s: post_cost(bench, s, each)),
        ("mq-mqtt", "100 in flight", stream),
        ("mq-stomp", "100 in flight", stream),
    ]
    for program, work, cost in rows:
        trials = {name: mq(program, tls=name == "mq") for name in ("mq", "plain")}
        costs = medians(bench, {name: partial(cost, s) for name, s in trials.items()})
        yield rate_result(f"{program}, {work}", sample, costs, "plain", None)


# Clients that do nothing.


def idle_results(bench: Bench, program: str, count: int) -> Iterator[Result]:
    with ExitStack() as stack:
        server = mq(program)(bench, stack)
        descriptors = Path(f"/proc/{server.pid}/fd")
        load = "followers" if program == "mq-serve" else "clients idle"

        def subscribe(clients: int) -> tuple[int, int]:
            command = f"{MANY_FILES}; exec timeout 300 {load} {server.address} {clients}"
            await_ready(stack.enter_context(bench.started(command)))
            time.sleep(2)  # for the last of them to start waiting
            memory = status_number(server.pid, "RssAnon") * 1024
            return memory, len(list(descriptors.iterdir()))

        first = subscribe(2)
        memory, files = subscribe(count)
        before = cpu_seconds(server.pid)
        time.sleep(IDLE_SECONDS)
        share = (cpu_seconds(server.pid) - before) / IDLE_SECONDS
        threads = status_number(server.pid, "Threads")
    for work, unit, figure, target in (
        ("threads", "{:.0f}", threads, Target("<", 20)),
        ("descriptors each", "{:.2f}", (files - first[1]) / count, Target("<=", 1)),
        ("memory each", "{:.1f} kB", (memory - first[0]) / count / 1e3, Target("<=", 16)),
        ("CPU", "{:.1%} of a core", share, Target("<=", 0)),
    ):
        # Judge the figure that is shown.
        shown = round(figure, 3 if work == "CPU" else 2)
        yield Result(f"{program}, {work}", f"{count}", unit.format, shown, target)


def idle(bench: Bench) -> Iterator[Result]:
    """10,000 idle subscribers on each server"""
    for program in SCHEMES:
        yield from idle_results(bench, program, bench.scaled(IDLE_CLIENTS, least=10))


def stalled_peak(bench: Bench, program: str) -> int:
    """Each client subscribes, and is stopped before the messages come."""
    with ExitStack() as stack:
        server = mq(program)(bench, stack)
        loads = {
            "mq-serve": f"mq-tail -s {server.address} -f t",
            "mq-http": f"clients idle {server.address} 1",
        }
        load = loads.get(program, f"clients subscribe {server.address} 1 1 clean")
        if program == "mq-serve":
            bench.run("mq-append t <<<ready")
        for _ in range(STALLED_CLIENTS):
            client = stack.enter_context(bench.started(f"exec {load}"))
            await_ready(client)
            client.send_signal(signal.SIGSTOP)
        bench.run(
            "head -c 15M /dev/zero | tr '\\0' x >out/large; echo >>out/large; "
            "for _ in {1..8}; do mq-append -k k t out/large; done"
        )
        time.sleep(3)  # for the server to send all that it can
        return status_number(server.pid, "VmHWM") * 1024


def stalled(bench: Bench) -> Iterator[Result]:
    """40 subscribers that read nothing of 8 messages of 15 MiB"""
    target = Target("<=", MAX_MEMORY + (64 << 20))
    for program in SCHEMES:
        peak = stalled_peak(bench, program)
        yield Result(f"{program}, peak memory", "15MiB", megabytes, peak, target)


ROWS = {
    "requests": requests,
    "http-post": post,
    "beside": beside,
    "mqtt-qos1": qos1,
    "fanout": fanout,
    "alternate": alternate,
    "share": share,
    "tls": tls,
    "idle": idle,
    "stalled": stalled,
}
