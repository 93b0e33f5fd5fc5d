"""Bulk through a store behind mq-serve, over loopback TCP."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from areas.pipe import (
    NEW_GROUPS,
    PEER_BYTES,
    bulk_input,
    fill,
    peer_append_rate,
    peer_read_rate,
    read_rate,
)
from harness import Bench, Input, Sample, wait_for
from peers import LOOPBACK, Nats, Redis, free_port, is_listening
from report import Result, Target, per_second

BULK_TARGETS = {"100B": 5, "1KiB": 3}

NOTES = "In net every side crosses loopback TCP, and none flushes."


@contextmanager
def serving(bench: Bench) -> Iterator[tuple[str, int]]:
    """Serve the store; gives its URL and the server's process id."""
    port = free_port()
    with bench.started(f"exec mq-serve -l {LOOPBACK}:{port} 2>out/serve.log") as server:
        wait_for("mq-serve to listen", partial(is_listening, port))
        yield f"tcp://{LOOPBACK}:{port}", server.pid


def against_peers(
    work: str, sample: Sample, rates: dict[str, float]
) -> Iterator[Result]:
    best = max(Redis.name, Nats.name, key=rates.__getitem__)
    for name in Redis.name, Nats.name:
        bound = BULK_TARGETS.get(sample.label) if name == best else None
        target = Target(">=", bound) if bound else None
        baseline = (name, rates[name])
        yield Result(work, sample.label, per_second, rates["mq"], target, baseline)


def append_rate(bench: Bench, lines: Input) -> float:
    bench.new_store()
    bench.warm_memory(lines.size)
    with serving(bench) as (url, _):
        taken, _ = bench.timed(f"mq-append -s {url} --flush none t {lines.name}")
    bench.expect_stored(lines.count, lines.size)
    return lines.count / taken


def send(bench: Bench) -> Iterator[Result]:
    """bulk append"""
    for sample in bench.samples:
        lines, fewer = bulk_input(bench, sample), bulk_input(bench, sample, PEER_BYTES)
        rates = bench.medians(
            {
                "mq": partial(append_rate, bench, lines),
                Redis.name: partial(peer_append_rate, Redis(bench), fewer),
                Nats.name: partial(peer_append_rate, Nats(bench), fewer),
            }
        )
        yield from against_peers("mq-append", sample, rates)


def remote_read_rate(bench: Bench, lines: Input, url: str) -> float:
    return read_rate(bench, lines, f"mq-tail -s {url} -g {next(NEW_GROUPS)} t")


def fetch(bench: Bench) -> Iterator[Result]:
    """bulk read by a group"""
    for sample in bench.samples:
        lines, fewer = bulk_input(bench, sample), bulk_input(bench, sample, PEER_BYTES)
        redis, nats = Redis(bench), Nats(bench)
        bench.new_store()
        bench.run(f"mq-append t {lines.name}")
        with serving(bench) as (url, _), redis.running(), nats.running():
            fill(redis, fewer)
            fill(nats, fewer)
            bench.run("sync -f out")
            rates = bench.medians(
                {
                    "mq": partial(remote_read_rate, bench, lines, url),
                    redis.name: partial(peer_read_rate, redis, fewer),
                    nats.name: partial(peer_read_rate, nats, fewer),
                }
            )
        yield from against_peers("-g | wc -l", sample, rates)


ROWS = {
    "send": send,
    "fetch": fetch,
}
