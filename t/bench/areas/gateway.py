"""Bulk through a store behind mq-http, over loopback TCP."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from areas.pipe import PEER_BYTES, bulk_input, peer_append_rate
from harness import Bench, Input, expect, wait_for
from peers import LOOPBACK, Redis, free_port, is_listening
from report import Result, Target, per_second

NOTES = """\
In gateway no side flushes: mq-http has --flush none.  curl sends one body, and asks
for no ids."""


@contextmanager
def serving(bench: Bench) -> Iterator[tuple[str, int]]:
    """Serve a new store; gives the URL of topic t's messages, and the process id."""
    port = free_port()
    bench.new_store()
    command = f"exec mq-http --flush none -l {LOOPBACK}:{port} 2>out/http.log"
    with bench.started(command) as server:
        wait_for("mq-http to listen", partial(is_listening, port))
        yield f"http://{LOOPBACK}:{port}/topics/t/messages", server.pid


def envelopes_of(bench: Bench, lines: Input) -> str:
    name = f"{lines.name}.jsonl"
    if (bench.work / name).exists():
        return name
    with (bench.work / lines.name).open(newline="\n") as source:
        with (bench.work / name).open("w") as target:
            for line in source:
                envelope = {"body": line.removesuffix("\n")}
                print(json.dumps(envelope, separators=(",", ":")), file=target)
    return name


def bulk_seconds(bench: Bench, lines: Input, url: str) -> float:
    envelopes = envelopes_of(bench, lines)
    bench.warm_memory(lines.size)
    taken, reply = bench.timed(
        f"curl -sS -X POST -T {envelopes} '{url}?format=jsonl&ids=no'"
    )
    expect("reply", json.loads(reply), {"stored": lines.count})
    bench.expect_stored(lines.count, lines.size)
    return taken


def bulk_rate(bench: Bench, lines: Input) -> float:
    with serving(bench) as (url, _):
        return lines.count / bulk_seconds(bench, lines, url)


def bulk(bench: Bench) -> Iterator[Result]:
    """JSON Lines in bulk"""
    for sample in bench.samples:
        lines = bulk_input(bench, sample, PEER_BYTES)
        rates = bench.medians(
            {
                "mq": partial(bulk_rate, bench, lines),
                Redis.name: partial(peer_append_rate, Redis(bench), lines),
            }
        )
        yield Result(
            "envelopes",
            sample.label,
            per_second,
            rates["mq"],
            Target(">=", 2),
            (Redis.name, rates[Redis.name]),
        )


ROWS = {
    "http-bulk": bulk,
}
