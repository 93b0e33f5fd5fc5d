"""Workers, timers and leases."""

import random
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from areas.growth import FEWER, PEAK, Cost, Steps, cost, tenfold
from areas.pipe import PEER_BYTES, bulk_input, fill
from harness import Bench, Input, expect, wait_for
from peers import Redis
from report import Result, Target, megabytes, microseconds, per_second

JOBS = 4000
TIMERS = 10**6
LEASES = 10**5
PROBES = 20
UNIQUE_IDS = 10**6
COPROCESS = "--coprocess --window 4096"

NOTES = """\
In coprocess both sides print or answer through a small C program, and Redis is
reached over loopback TCP.  In timers every message has a frame and a due time of
its own.  In leases the acknowledgements are shuffled and stored 100 at a time."""


def expect_done(bench: Bench) -> None:
    expect("messages left", bench.run("mq-tail -g g --peek t | wc -l").strip(), "0")


def worker_rate(bench: Bench, lines: Input, arguments: str) -> float:
    bench.new_store()
    bench.run(f"mq-append t {lines.name}")
    taken, _ = bench.timed(f"mq-work -g g t {arguments}")
    expect_done(bench)
    return lines.count / taken


def xargs_rate(bench: Bench, lines: Input) -> float:
    taken, _ = bench.timed(f"xargs -d '\\n' -P2 -n1 true <{lines.name}")
    return lines.count / taken


def jobs(bench: Bench) -> Iterator[Result]:
    """a process for each message, two at a time"""
    for sample in bench.samples:
        lines = bench.input(sample, bench.scaled(JOBS))
        rates = bench.medians(
            {
                "mq": partial(worker_rate, bench, lines, "-P 2 -- true"),
                "xargs": partial(xargs_rate, bench, lines),
            }
        )
        baseline = ("xargs -P2", rates["xargs"])
        yield Result(
            "-P 2 -- true",
            sample.label,
            per_second,
            rates["mq"],
            Target(">=", 0.8),
            baseline,
        )


def redis_ack_rate(bench: Bench, lines: Input) -> float:
    bench.clear()
    redis = Redis(bench)
    with redis.running():
        fill(redis, lines)
        redis.create_group("g")
        taken, count = bench.timed(
            f"consume {redis.address} g {lines.count} ack | wc -l"
        )
        expect("messages read", int(count), lines.count)
        expect("messages pending", redis.pending("g"), 0)
    return lines.count / taken


def coprocess(bench: Bench) -> Iterator[Result]:
    """one process that answers each message"""
    for sample in bench.samples:
        lines = bulk_input(bench, sample, PEER_BYTES)
        rates = bench.medians(
            {
                "mq": partial(worker_rate, bench, lines, f"{COPROCESS} -- answer"),
                Redis.name: partial(redis_ack_rate, bench, lines),
            }
        )
        baseline = (Redis.name, rates[Redis.name])
        yield Result(
            COPROCESS,
            sample.label,
            per_second,
            rates["mq"],
            Target(">=", 2),
            baseline,
        )


def hold(bench: Bench, count: int, delay: str) -> Cost:
    lines = bench.input(bench.samples[0], count)
    bench.new_store()
    return cost(bench, f"{PEAK} mq-append --batch 1 --delay {delay} t {lines.name}")


def timer_steps(bench: Bench, lateness: dict[int, float], count: int) -> Steps:
    """Lateness is probed once for each count, while its timers are pending."""
    held = hold(bench, count, "1h")
    expect("messages early", bench.run("mq-tail t | wc -l").strip(), "0")
    probes = 0 if count in lateness else PROBES
    if probes:
        lateness[count] = worst_lateness(bench)
    later = "faketime --exclude-monotonic -f +2h"
    released = cost(bench, f"{later} {PEAK} mq-tail t | wc -l", count + probes)
    return {"hold": held, "release": released}


def worst_lateness(bench: Bench) -> float:
    """Of timers that fall due one by one before a waiting follower."""
    worst = 0.0
    with bench.started("exec mq-tail -f t") as follower:
        assert follower.stdout is not None
        wchan = Path(f"/proc/{follower.pid}/wchan")
        wait_for("the follower", lambda: "futex" in wchan.read_text())
        for _ in range(PROBES):
            due = round(time.time() + 0.2, 3)
            bench.run(f"mq-append --flush none --at @{due} t <<<{due}")
            expect("message released", follower.stdout.readline(), f"{due}\n")
            late = time.time() - due
            expect("released early", late < 0, False)
            worst = max(worst, late)
    return worst


def timers(bench: Bench) -> Iterator[Result]:
    """ten times as many delayed messages, and how late one comes"""
    count = bench.scaled(TIMERS, FEWER)
    lateness: dict[int, float] = {}
    yield from tenfold(bench, count, partial(timer_steps, bench, lateness))
    yield Result(
        f"latest of {PROBES}",
        f"{count}",
        microseconds,
        lateness[count],
        Target("<", 0.05),
    )


def lease_steps(bench: Bench, count: int) -> Steps:
    lines = bench.input(bench.samples[0], count)
    receipts = bench.out / "receipts"
    bench.new_store()
    bench.run(f"mq-append t {lines.name}")
    leased = cost(
        bench,
        f"{PEAK} mq-tail -g g --lease 1h -F '{{receipt}}\\n' t >out/receipts",
    )
    shuffled = receipts.read_text().splitlines(keepends=True)
    expect("leases", len(shuffled), count)
    random.Random(count).shuffle(shuffled)
    receipts.write_text("".join(shuffled))
    acknowledged = cost(bench, f"{PEAK} xargs -n 100 mq-ack <out/receipts")
    expect_done(bench)
    return {"lease": leased, "acknowledge": acknowledged}


def leases(bench: Bench) -> Iterator[Result]:
    """ten times as many open leases"""
    yield from tenfold(bench, bench.scaled(LEASES, FEWER), partial(lease_steps, bench))


def unique(bench: Bench) -> Iterator[Result]:
    """bulk append with a unique id in each message"""
    count = bench.scaled(UNIQUE_IDS)
    bench.new_store()
    for work in "-U 1, all new", "-U 1, all dropped":
        taken, peak = cost(bench, f"seq {count} | {PEAK} mq-append -U 1 t")
        bench.expect_stored(count)
        yield Result(work, f"{count}", per_second, count / taken, None)
        yield Result("its RSS", f"{count}", megabytes, peak, Target("<=", 16e6))


ROWS = {
    "jobs": jobs,
    "coprocess": coprocess,
    "timers": timers,
    "leases": leases,
    "unique": unique,
}
