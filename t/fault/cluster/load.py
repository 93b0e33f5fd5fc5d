"""Clients that run through every round, are restarted, and write the history."""

import os
import random
from collections import deque
from contextlib import suppress
from signal import SIGBUS

from cluster import CHAFF, Cluster, endpoint, store_of
from history import FORMAT, PLAIN, SYNCED, Entry, History, Reading, Violation, Write
from loop import Process
from machines import Machine

KEYS = 4
WINDOW = 1000  # messages unanswered, which fit in a pipe
SEND_CHANCE = 0.4  # in each tick of the loop


class Client:
    restart_seconds = 0.3
    fed = False

    def __init__(self, load: "Load", name: str, machine: Machine, store: str) -> None:
        self.load, self.name, self.machine, self.store = load, name, machine, store
        self.loop, self.history = machine.loop, load.history
        self.routed = store.startswith("cluster://")
        self.host = machine  # of the store, if the client is not routed
        self.process: Process | None = None
        self.started = self.start_due = 0.0

    def begin(self) -> list[str]:
        """Prepare for a run, and return its command."""
        raise NotImplementedError

    def hear(self, line: str) -> None:
        pass

    def may_exit(self, process: Process) -> bool:
        if self.started < self.host.sick_until:
            # A mapped page that a dead disk cannot supply is a SIGBUS.
            dead = self.host.disk is not None and self.host.disk.dead
            if process.status == os.EX_IOERR or (dead and process.status == -SIGBUS):
                return True
        return process.status in (os.EX_TEMPFAIL, os.EX_UNAVAILABLE) and (
            process.last_words.startswith("mq-")
        )

    def tick(self) -> None:
        if self.process and self.process.has_ended():
            self.end(self.process)
        if not self.process and self.machine.running and self.loop.now() >= self.start_due:
            self.started = self.loop.now()
            command = [*self.begin(), "-s", self.store]
            self.process = self.machine.spawn(self.name, command, self.hear, self.fed)

    def end(self, process: Process) -> None:
        self.process, self.start_due = None, self.loop.now() + self.restart_seconds
        if process.child.stdin:
            process.child.stdin.close()
        if process.killed:
            return
        if self.routed:
            self.load.exits += 1
            self.loop.note("harness", f"{self.name} ended: {process.outcome}")
        if not self.may_exit(process):
            detail = f"{self.name}: {process.outcome}"
            self.load.violations.append(Violation("bad exit", detail))


class Producer(Client):
    fed = True

    def __init__(
        self,
        load: "Load",
        name: str,
        machine: Machine,
        store: str,
        topic: str,
        node: Machine | None = None,
    ) -> None:
        super().__init__(load, name, machine, store)
        self.topic, self.node = topic, node and node.name
        self.host = node or machine
        self.random = random.Random(name)
        self.count = 0
        self.unanswered: deque[Write] = deque()
        self.answered: list[Write] = []

    def begin(self) -> list[str]:
        return ["mq-append", "-p", "-K", "1", self.topic]

    def end(self, process: Process) -> None:
        super().end(process)
        self.unanswered.clear()

    def hear(self, line: str) -> None:
        write = self.unanswered.popleft()
        write.id, write.acknowledged = line, self.loop.now()
        self.answered.append(write)

    def may_exit(self, process: Process) -> bool:
        """One whose unflushed messages may have gone must say so, with 74."""
        return super().may_exit(process) or (
            process.status == os.EX_IOERR
            and self.topic != SYNCED
            and any(self.started < on for _, on in self.history.blackouts)
        )

    def tick(self) -> None:
        super().tick()
        if not self.process or not self.load.sending or len(self.unanswered) > WINDOW:
            return
        while self.random.random() < SEND_CHANCE:
            self.count += 1
            body = f"{self.name}.{self.random.randrange(KEYS)} {self.count}"
            write = Write(self.topic, body, self.loop.now(), self.node)
            self.unanswered.append(write)
            if self.topic != CHAFF:
                self.history.writes.append(write)
            with suppress(BrokenPipeError):
                self.process.child.stdin.write(f"{body}\n".encode())

    def first_answer(self, since: float) -> float | None:
        """When the first message sent after that time was acknowledged."""
        when = None
        for write in reversed(self.answered):
            if write.sent < since:
                break
            when = write.acknowledged
        return when


class Reader(Client):
    def __init__(
        self, load: "Load", name: str, machine: Machine, store: str, in_group: bool = False
    ) -> None:
        super().__init__(load, name, machine, store)
        self.reading = Reading(name, in_group)

    def begin(self) -> list[str]:
        self.reading = Reading(self.name, self.reading.in_group)
        self.history.readings.append(self.reading)
        start = ["-g", "group"] if self.reading.in_group else ["-n", "100"]
        return ["mq-tail", "-f", "-F", FORMAT, *start, SYNCED, PLAIN]

    def hear(self, line: str) -> None:
        self.reading.seen.append((self.loop.now(), Entry.parse(line)))

    def has_seen(self, entry: Entry) -> bool:
        return any(entry == seen for _, seen in self.reading.seen[-WINDOW:])


class Collector(Client):
    restart_seconds = 2

    def begin(self) -> list[str]:
        return ["mq-gc", "--pack-after", "10s"]

    def may_exit(self, process: Process) -> bool:
        return process.status == 0 or super().may_exit(process)


class Load:
    def __init__(self, cluster: Cluster) -> None:
        self.history = History()
        self.violations: list[Violation] = []
        self.exits = 0  # of clients of cluster://
        self.sending = True
        afar, url = cluster.clients, cluster.url
        self.routed = [
            Producer(self, f"{topic}{n}", afar, url, topic)
            for topic in (SYNCED, PLAIN)
            for n in (1, 2)
        ]
        self.producers = [*self.routed, Producer(self, CHAFF, afar, url, CHAFF)]
        self.followers = [Reader(self, "follower", afar, url)]
        others: list[Client] = [
            Reader(self, f"member{n}", afar, url, in_group=True) for n in (1, 2)
        ]
        # A node that only thinks it is the primary is asked all the same.
        for node in cluster.nodes:
            name, store, direct = node.name, store_of(node), f"tcp://{endpoint(node)}"
            self.producers += [
                Producer(self, f"{name}-local", node, store, PLAIN, node),
                Producer(self, f"{name}-tcp", afar, direct, SYNCED, node),
            ]
            self.followers.append(Reader(self, f"{name}-reader", node, store))
            others.append(Collector(self, f"{name}-gc", node, store))
        for client in *self.producers, *self.followers, *others:
            cluster.loop.tickers.append(client.tick)

    def flows(self, since: float) -> bool:
        """Has each producer of cluster:// had a later message acknowledged?"""
        return all(p.answered and p.answered[-1].sent >= since for p in self.routed)

    def is_answered(self) -> bool:
        return not any(producer.unanswered for producer in self.producers)

    def next_answer(self, since: float) -> float:
        return min(filter(None, (p.first_answer(since) for p in self.routed))) - since

    def longest_wait(self, since: float) -> float:
        """The longest that any producer of cluster:// went without an answer."""
        longest = 0.0
        for producer in self.routed:
            later = producer.answered[-1].acknowledged
            for write in reversed(producer.answered):
                longest = max(longest, later - max(write.acknowledged, since))
                if (later := write.acknowledged) < since:
                    break
        return longest
