"""What each broker group costs the parts of a cluster that all groups share."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import Bench, expect, wait_for
from peers import LOOPBACK, free_port, is_listening
from report import Result, megabytes
from usage import cpu_seconds, proportional_bytes

ELECTED_GROUPS = 10
NODES = 3
ROUTED_GROUPS = 100
WATCH_SECONDS = 5

NOTES = """\
In groups nothing is being written.  Costs are of a process with its children,
and memory is the proportional set size."""

share = "{:.2%} of a core".format
milliseconds = "{:.1f} ms".format


def family(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text()
    return [pid, *map(int, children.split())]


def idle_costs(parts: dict[str, tuple[list[int], int]]) -> Iterator[Result]:
    """For each part's processes, the cost divided by its count."""
    families = {
        name: [process for pid in pids for process in family(pid)]
        for name, (pids, _) in parts.items()
    }
    before = {name: sum(map(cpu_seconds, pids)) for name, pids in families.items()}
    time.sleep(WATCH_SECONDS)
    for name, processes in families.items():
        count = parts[name][1]
        used = (sum(map(cpu_seconds, processes)) - before[name]) / WATCH_SECONDS
        memory = sum(map(proportional_bytes, processes))
        yield Result(name, f"{count}", share, used / count, None)
        yield Result(name, f"{count}", megabytes, memory / count, None)


def start(bench: Bench, stack: ExitStack, command: str) -> int:
    return stack.enter_context(bench.started(f"exec {command} 2>>out/log")).pid


def start_names(bench: Bench, stack: ExitStack) -> tuple[str, int]:
    port = free_port()
    pid = start(bench, stack, f"mq-names -l {LOOPBACK}:{port} --warm-up 0")
    wait_for("mq-names to listen", partial(is_listening, port))
    return f"cluster://{LOOPBACK}:{port}", pid


def start_server(bench: Bench, stack: ExitStack, url: str, broker: str, node: str) -> int:
    place = f"-s out/{node} -l $PWD/out/{node}.sock"
    return start(bench, stack, f"mq-serve {place} --names {url} --broker {broker}")


def has_lines(bench: Bench, script: str, pattern: str, count: int) -> bool:
    return bench.run(f"{script} 2>&1 | grep -c -- '{pattern}' || true") == f"{count}\n"


def elections(bench: Bench) -> Iterator[Result]:
    """what a group of three nodes under mq-elect costs"""
    groups = bench.scaled(ELECTED_GROUPS)
    bench.clear()
    with ExitStack() as stack:
        client, peer = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        etcd = start(
            bench,
            stack,
            f"{bench.build}/peers/etcd-server/usr/bin/etcd --data-dir out/etcd"
            f" --listen-client-urls {client} --advertise-client-urls {client}"
            f" --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"
            f" --initial-cluster default={peer}",
        )
        url, names = start_names(bench, stack)
        servers, electors = [], []
        for group in range(groups):
            elect = f"mq-elect --etcd {client} --broker g{group}"
            for node in (f"g{group}-{n}" for n in range(NODES)):
                servers.append(start_server(bench, stack, url, f"g{group}", node))
                place = f"-s out/{node} --name {node} --advertise $PWD/out/{node}.sock"
                electors.append(start(bench, stack, f"{elect} {place}"))
            in_sync = partial(has_lines, bench, f"{elect} --status", " yes ", NODES)
            wait_for("a group to form", in_sync)
        time.sleep(1)  # until they have ceased to hurry
        yield from idle_costs(
            {
                "etcd, for a group": ([etcd], groups),
                "mq-names, for a group": ([names], groups),
                "a node": (servers + electors, groups * NODES),
            }
        )


def many_groups(bench: Bench) -> Iterator[Result]:
    """clients of 100 broker groups"""
    groups = bench.scaled(ROUTED_GROUPS, least=2)
    bench.clear()
    with ExitStack() as stack:
        url, _ = start_names(bench, stack)
        brokers = [f"g{group}" for group in range(groups)]
        for broker in brokers:
            start_server(bench, stack, url, broker, broker)
        listed = partial(has_lines, bench, f"mq-names --list {url}", " primary ", groups)
        wait_for("the groups to register", listed)
        use = f"export MQ_STORE={url} XDG_CACHE_HOME=$PWD/out/cache"
        bench.run(f"{use}; mq-topic create wide brokers={','.join(brokers)}")
        bench.run(f"{use}; mq-topic create narrow; seq 1000 | mq-append -K 1 wide")
        expect("messages", bench.run(f"{use}; mq-tail wide | wc -l"), "1000\n")
        time.sleep(1)  # until the name server has heard of the topics
        scripts = {
            "one call, a topic on one": "mq-append --flush none narrow <<<x",
            "one call, a topic on all": "mq-append --flush none -k x wide <<<x",
            "read a topic on all": "mq-tail wide >/dev/null",
            "mq-stat": "mq-stat >/dev/null",
        }
        times = bench.medians(
            {
                name: lambda script=script: bench.timed(f"{use}; {script}")[0] * 1000
                for name, script in scripts.items()
            }
        )
        for name, figure in times.items():
            yield Result(name, f"{groups}", milliseconds, figure, None)
        follower = stack.enter_context(
            bench.started(f"{use}; exec mq-tail -f -g g -n 1 wide")
        )
        assert follower.stdout is not None
        follower.stdout.readline()
        yield from idle_costs({"a follower of all": ([follower.pid], 1)})


ROWS = {"elections": elections, "many-groups": many_groups}
