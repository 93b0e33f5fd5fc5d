"""A store behind mq-http, over loopback TCP."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from areas.net import CLIENTS, REQUESTS, redis_request_rate
from areas.pipe import PEER_BYTES, bulk_input, peer_append_rate
from harness import Bench, Failure, Input, expect, wait_for
from peers import LOOPBACK, Redis, free_port, is_listening, unpacked
from report import Result, Target, per_second

POST_SECONDS = 2

NOTES = """\
In gateway no side flushes: mq-http has --flush none.  In http-post wrk has one
thread, and posts the sample's first line again and again.  In http-bulk curl sends
one body, and asks for no ids."""


@contextmanager
def serving(bench: Bench) -> Iterator[tuple[str, int]]:
    """Serve a new store; gives the URL of topic t's messages, and the process id."""
    port = free_port()
    bench.new_store()
    command = f"exec mq-http --flush none -l {LOOPBACK}:{port} 2>out/http.log"
    with bench.started(command) as server:
        wait_for("mq-http to listen", partial(is_listening, port))
        yield f"http://{LOOPBACK}:{port}/topics/t/messages", server.pid


def post_rate(bench: Bench, lines: Input) -> float:
    settings = unpacked(bench, "wrk", ["wrk"])
    with serving(bench) as (url, _):
        (bench.out / "post.lua").write_text(
            f'wrk.method = "POST"\nwrk.body = io.open("{lines.name}"):read()\n'
        )
        seconds = bench.scaled(POST_SECONDS)
        told = bench.run(
            f"{settings} wrk -t 1 -c {CLIENTS} -d {seconds} -s out/post.lua {url}"
        )
    found = re.search(r"(\d+) requests in.*Requests/sec: *([\d.]+)", told, re.S)
    if found is None or "Non-2xx" in told or "errors" in told:
        raise Failure(f"wrk: {told}")
    unanswered = int(bench.run("mq-tail t | wc -l")) - int(found[1])
    if not 0 <= unanswered <= CLIENTS:
        raise Failure(f"messages stored, less those answered: {unanswered}")
    return float(found[2])


def post(bench: Bench) -> Iterator[Result]:
    """a POST for each message, from 16 clients"""
    for sample in bench.samples:
        lines = bench.input(sample, bench.scaled(REQUESTS // 4, least=100))
        rates = bench.medians(
            {
                "mq": partial(post_rate, bench, lines),
                Redis.name: partial(redis_request_rate, bench, lines, CLIENTS),
            }
        )
        yield Result(
            f"{CLIENTS} at once",
            sample.label,
            per_second,
            rates["mq"],
            Target(">=", 0.5),
            (Redis.name, rates[Redis.name]),
        )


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
    "http-post": post,
    "http-bulk": bulk,
}
