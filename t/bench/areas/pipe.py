"""mq-append and mq-tail on a local store, beside cat and the peers."""

import itertools
import shutil
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Bench, Input, Sample, expect, wait_for
from peers import Nats, Peer, Redis
from report import Result, Target, megabytes, microseconds, per_second

BULK_BYTES = 500_000_000
PEER_BYTES = 50_000_000  # only rates are compared, so the peers can take less
CALLS = 1000
FLUSHES = 4000
WRITERS = 16
FLUSHES_PER_WRITER = 1500
LATENCY_LINES = 2000
LONE_MESSAGES = 200_000
LARGEST_MESSAGE = 16 * 1024 * 1024
FILTER_MEMORY = 16_000_000
IDLE_SECONDS = 3

NEW_GROUPS = (f"g{number}" for number in itertools.count())
LOCKSTEP = "'pipe:exec mq-append --flush sync -p t'"

NOTES = """\
Redis and NATS are reached over loopback TCP; mq and the other baselines cross no
socket.  Both peers write files and are pipelined in bulk.  They flush only in
sync-16, where Redis has appendfsync always; NATS has no such setting.  In tail,
each is read by a small C client, without acknowledgements, into the same wc -l."""


def bulk_input(bench: Bench, sample: Sample, size: int = BULK_BYTES) -> Input:
    return bench.input(sample, sample.count_in(bench.scaled(size * bench.bulk)))


def mq_append_rate(bench: Bench, lines: Input, options: str) -> float:
    bench.new_store()
    bench.warm_memory(lines.size)
    seconds, _ = bench.timed(f"cat {lines.name} | mq-append {options} t")
    bench.expect_stored(lines.count, lines.size)
    return lines.count / seconds


def copy_rate(bench: Bench, lines: Input, writer: str) -> float:
    bench.clear()
    bench.warm_memory(lines.size)
    seconds, _ = bench.timed(f"cat {lines.name} | {writer}")
    expect("bytes copied", (bench.out / "g").stat().st_size, lines.size)
    return lines.count / seconds


def fill(peer: Peer, lines: Input) -> float:
    """Append the lines to a running peer; returns the seconds taken."""
    seconds = peer.bench.run(f"produce {peer.address} {lines.name} {lines.count}")
    expect(f"messages in {peer.name}", peer.stored(), lines.count)
    return float(seconds)


def peer_append_rate(peer: Peer, lines: Input) -> float:
    peer.bench.clear()
    with peer.running():
        peer.bench.warm_memory(2 * lines.size)
        return lines.count / fill(peer, lines)


def bulk_results(
    work: str, sample: Sample, rates: dict[str, float]
) -> Iterator[Result]:
    """Hold mq to 0.9 of cat and, at 100 B, to ten times the better peer."""
    best = max(Redis.name, Nats.name, key=rates.__getitem__)
    for name, rate in rates.items():
        target = None
        if name.startswith("cat"):
            target = Target(">=", 0.9)
        elif name == best and sample.label == "100B":
            target = Target(">=", 10)
        if name != "mq":
            yield Result(
                work, sample.label, per_second, rates["mq"], target, (name, rate)
            )


def append(bench: Bench) -> Iterator[Result]:
    """bulk append, never flushed"""
    for sample in bench.samples:
        lines, fewer = bulk_input(bench, sample), bulk_input(bench, sample, PEER_BYTES)
        rates = bench.medians(
            {
                "mq": partial(mq_append_rate, bench, lines, "--flush none"),
                "cat | cat": partial(copy_rate, bench, lines, "cat >out/g"),
                Redis.name: partial(peer_append_rate, Redis(bench), fewer),
                Nats.name: partial(peer_append_rate, Nats(bench), fewer),
            }
        )
        yield from bulk_results("--flush none", sample, rates)


def append_flushed(bench: Bench) -> Iterator[Result]:
    """bulk append, flushed before exit"""
    dd = "dd bs=256k conv=fdatasync status=none of=out/g"
    for sample in bench.samples:
        lines = bulk_input(bench, sample)
        rates = bench.medians(
            {
                "mq": partial(mq_append_rate, bench, lines, ""),
                "dd": partial(copy_rate, bench, lines, dd),
            }
        )
        yield Result(
            "default flush",
            sample.label,
            per_second,
            rates["mq"],
            Target(">=", 0.9),
            ("cat | dd", rates["dd"]),
        )


def read_rate(bench: Bench, lines: Input, reader: str) -> float:
    seconds, count = bench.timed(f"{reader} | wc -l")
    expect(f"lines from {reader}", int(count), lines.count)
    return lines.count / seconds


def mq_read_rate(bench: Bench, lines: Input) -> float:
    return read_rate(bench, lines, f"mq-tail -g {next(NEW_GROUPS)} t")


def peer_read_rate(peer: Peer, lines: Input) -> float:
    group = next(NEW_GROUPS)
    peer.create_group(group)
    return read_rate(peer.bench, lines, f"consume {peer.address} {group} {lines.count}")


def tail(bench: Bench) -> Iterator[Result]:
    """bulk read by a group, from the page cache"""
    for sample in bench.samples:
        lines, fewer = bulk_input(bench, sample), bulk_input(bench, sample, PEER_BYTES)
        redis, nats = Redis(bench), Nats(bench)
        bench.new_store()
        bench.run(f"cat {lines.name} | mq-append t")
        with redis.running(), nats.running():
            fill(redis, fewer)
            fill(nats, fewer)
            bench.run("sync -f out")
            rates = bench.medians(
                {
                    "mq": partial(mq_read_rate, bench, lines),
                    "cat | wc": partial(read_rate, bench, lines, f"cat {lines.name}"),
                    redis.name: partial(peer_read_rate, redis, fewer),
                    nats.name: partial(peer_read_rate, nats, fewer),
                }
            )
        yield from bulk_results("-g | wc -l", sample, rates)


def small_read_seconds(bench: Bench, runs: int, options: str, output: str) -> float:
    bench.new_store()
    bench.run(f"seq {3 * runs} | mq-append t")
    pipeline = f"mq-tail -g g -m 3 --flush none {options} t | wc -l"
    seconds, _ = bench.timed(f"for _ in {{1..{runs}}}; do {pipeline}; done {output}")
    expect("messages left", bench.run("mq-tail -g g --peek t | wc -l").strip(), "0")
    return seconds / runs


def small(bench: Bench) -> Iterator[Result]:
    """what the pipe rule adds to a group's read of three messages into wc -l"""
    trial = partial(small_read_seconds, bench, bench.scaled(CALLS // 2, least=50))
    for work, output in ("output to a file", ">out/g"), ("output to a parent", ""):
        seconds = bench.medians(
            {
                "rule": partial(trial, "", output),
                "none": partial(trial, "--at-most-once", output),
            }
        )
        added = seconds["rule"] - seconds["none"]
        yield Result(work, "short", microseconds, added, Target("<=", 0.001))


def call_seconds(bench: Bench, lines: Input, command: str) -> float:
    seconds = bench.run(f"calls {lines.name} {lines.count} {command} 2>&1 >>out/g")
    return float(seconds) / lines.count


def mq_call_seconds(bench: Bench, lines: Input) -> float:
    bench.new_store()
    seconds = call_seconds(
        bench, lines, f"'{bench.build}/bin/mq-append' --flush none t"
    )
    bench.expect_stored(lines.count, lines.size)
    return seconds


def cat_call_seconds(bench: Bench, lines: Input) -> float:
    bench.clear()
    seconds = call_seconds(bench, lines, f"'{shutil.which('cat')}'")
    expect("bytes copied", (bench.out / "g").stat().st_size, lines.size)
    return seconds


def call(bench: Bench) -> Iterator[Result]:
    """one process for each message"""
    for sample in bench.samples:
        lines = bench.input(sample, bench.scaled(CALLS, least=50))
        seconds = bench.medians(
            {
                "mq": partial(mq_call_seconds, bench, lines),
                "cat": partial(cat_call_seconds, bench, lines),
            }
        )
        yield Result(
            "--flush none",
            sample.label,
            microseconds,
            seconds["mq"],
            Target("<=", 1.5),
            ("cat >>g", seconds["cat"]),
        )


def mq_single_rate(bench: Bench, lines: Input, writers: int) -> float:
    """Each writer flushes all the lines of the file, one at a time."""
    bench.new_store()
    seconds, _ = bench.timed(
        f"for _ in {{1..{writers}}}; do "
        f"mq-append --flush sync --batch 1 t <{lines.name} & pids+=($!); done; "
        "for pid in ${pids[@]}; do wait $pid; done"
    )
    bench.expect_stored(lines.count * writers, lines.size * writers)
    return lines.count * writers / seconds


def lockstep_rate(bench: Bench, address: str, lines: Input, writers: int) -> float:
    """Stores one untimed line for each writer, besides the file's count."""
    count = lines.count * writers
    return count / float(
        bench.run(f"lockstep {address} {lines.name} {count} {writers}")
    )


def mq_lockstep_rate(bench: Bench, lines: Input, writers: int) -> float:
    bench.new_store()
    rate = lockstep_rate(bench, LOCKSTEP, lines, writers)
    bench.expect_stored((lines.count + 1) * writers)
    return rate


def redis_lockstep_rate(bench: Bench, lines: Input, writers: int) -> float:
    bench.clear()
    redis = Redis(bench, appendfsync="always")
    with redis.running():
        rate = lockstep_rate(bench, redis.address, lines, writers)
        expect("messages in Redis", redis.stored(), (lines.count + 1) * writers)
    return rate


def fdatasync_rate(bench: Bench, lines: Input) -> float:
    bench.clear()
    return lines.count / float(bench.run(f"fdatasync out/g {lines.name} {lines.count}"))


def sync_one(bench: Bench) -> Iterator[Result]:
    """--flush sync, one message at a time"""
    for sample in bench.samples:
        lines = bench.input(sample, bench.scaled(FLUSHES, least=100))
        rates = bench.medians(
            {
                "--batch 1": partial(mq_single_rate, bench, lines, 1),
                "-p, await id": partial(mq_lockstep_rate, bench, lines, 1),
                "fdatasync": partial(fdatasync_rate, bench, lines),
            }
        )
        baseline = ("fdatasync", rates.pop("fdatasync"))
        for work, rate in rates.items():
            yield Result(
                work, sample.label, per_second, rate, Target(">=", 0.85), baseline
            )


def sync_many(bench: Bench) -> Iterator[Result]:
    """--flush sync, one message at a time from each of 16 processes"""
    for sample in bench.samples:
        lines = bench.input(sample, bench.scaled(FLUSHES_PER_WRITER, least=50))
        rates = bench.medians(
            {
                "--batch 1": partial(mq_single_rate, bench, lines, WRITERS),
                "-p, await id": partial(mq_lockstep_rate, bench, lines, WRITERS),
                Redis.name: partial(redis_lockstep_rate, bench, lines, WRITERS),
            }
        )
        baseline = (Redis.name, rates.pop(Redis.name))
        for work, rate in rates.items():
            yield Result(
                work, sample.label, per_second, rate, Target(">=", 1.2), baseline
            )


def median_latency(bench: Bench, address: str, lines: Input) -> float:
    """The probe compares each line that comes back with the one it sent."""
    samples = bench.run(f"latency {address} {lines.name} {lines.count}")
    return statistics.median(map(float, samples.split()))


def mq_latency(bench: Bench, lines: Input) -> float:
    bench.new_store()
    pair = f"mq-tail -f -m {lines.count} t & mq-append t && wait $!"
    seconds = median_latency(bench, f"'pipe:{pair}'", lines)
    bench.expect_stored(lines.count, lines.size)
    return seconds


def peer_latency(peer: Peer, lines: Input) -> float:
    peer.bench.clear()
    with peer.running():
        peer.prepare_follower()
        return median_latency(peer.bench, peer.address, lines)


def latency(bench: Bench) -> Iterator[Result]:
    """line in to line out with -f, at 1,000 a second"""
    for sample in bench.samples:
        lines = bench.input(sample, bench.scaled(LATENCY_LINES, least=200))
        seconds = bench.medians(
            {
                "mq": partial(mq_latency, bench, lines),
                "cat | cat": partial(median_latency, bench, "'pipe:cat | cat'", lines),
                Redis.name: partial(peer_latency, Redis(bench), lines),
                Nats.name: partial(peer_latency, Nats(bench), lines),
            }
        )
        ours = seconds.pop("mq")
        for name, theirs in seconds.items():
            target = Target("<=", 2) if name == "cat | cat" else Target("<", 1)
            yield Result(
                "median, -f", sample.label, microseconds, ours, target, (name, theirs)
            )


def store_bytes(bench: Bench) -> int:
    """The blocks of every file and directory, preallocated ones included."""
    return int(bench.run("sync -f out; du -sB1 out/store").split()[0])


def disk(bench: Bench) -> Iterator[Result]:
    """disk used in bulk, and by a message that is stored alone"""
    for sample in bench.samples:
        lines = bulk_input(bench, sample)
        mq_append_rate(bench, lines, "")
        yield Result(
            "bulk",
            sample.label,
            megabytes,
            store_bytes(bench),
            Target("<=", 1.05),
            ("the bodies", lines.body_bytes),
        )

        # Not scaled: it takes many for blocks and preallocation to average out.
        lines = bench.input(sample, LONE_MESSAGES)
        bench.new_store()
        sizes = []
        for _ in range(2):
            bench.run(f"mq-append --batch 1 t <{lines.name}")
            sizes.append(store_bytes(bench))
        bench.expect_stored(2 * lines.count, 2 * lines.size)
        overhead = (sizes[1] - sizes[0] - lines.body_bytes) / lines.count
        yield Result(
            "lone, extra", sample.label, "{:.0f} B".format, overhead, Target("<=", 110)
        )


def peak_results(bench: Bench, sample: Sample, lines: Input) -> Iterator[Result]:
    bench.new_store()
    bench.run(f"cat {lines.name} | peak out/mq-append mq-append t")
    bench.run(f"peak out/mq-tail mq-tail -g g t | cmp - {lines.name}")
    target = Target("<=", FILTER_MEMORY + max(map(len, sample.lines)) - 1)
    for program in "mq-append", "mq-tail":
        peak = int((bench.out / program).read_text())
        yield Result(f"{program} RSS", sample.label, megabytes, peak, target)


def process_stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat, from the third (the state) on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_ticks(pid: int) -> int:
    return sum(map(int, process_stat(pid)[11:13]))


def idle_ticks(bench: Bench) -> int:
    bench.new_store()
    bench.run("echo ready | mq-append t")
    with bench.started("exec mq-tail -f t") as follower:
        assert follower.stdout is not None
        expect("the follower's output", follower.stdout.readline(), "ready\n")
        wait_for("the follower to sleep", lambda: process_stat(follower.pid)[0] == "S")
        before = cpu_ticks(follower.pid)
        time.sleep(IDLE_SECONDS)
        expect("the follower's exit status", follower.poll(), None)
        return cpu_ticks(follower.pid) - before


def memory(bench: Bench) -> Iterator[Result]:
    """peak memory of the filters, and the CPU of an idle follower"""
    for sample in bench.samples:
        yield from peak_results(bench, sample, bulk_input(bench, sample))
    largest = Sample("16MiB", [b"x" * LARGEST_MESSAGE + b"\n"])
    yield from peak_results(bench, largest, bench.input(largest, 3))
    yield Result(
        f"-f, idle {IDLE_SECONDS} s",
        "",
        "{:.0f} ticks".format,
        idle_ticks(bench),
        Target("<=", 0),
    )


ROWS = {
    "append": append,
    "append-flushed": append_flushed,
    "tail": tail,
    "small": small,
    "call": call,
    "sync-1": sync_one,
    "sync-16": sync_many,
    "latency": latency,
    "disk": disk,
    "memory": memory,
}
