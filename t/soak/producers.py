"""The load: streams of messages through mq-append and the gateways, and transactions."""

import itertools
import os
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from ledger import Key, Ledger, Message
from loop import Failure
from services import SERVER, SHAKY_SERVER, STORE
from stage import CLIENT, TIMEOUT, Script, Stage, pause

KEYS_AT_ONCE = 4
KEY_MESSAGES = 12  # a key is then given up, so that a lookup has a short answer
WINDOW_MESSAGES = 2000  # sent to one producer and not yet acknowledged
BACKLOG_SECONDS = 15  # the load waits for readers that are so far behind
TEXT_BYTES = 3000  # a worker's report must fit one atomic write to a FIFO


@dataclass(frozen=True)
class Stream:
    name: str
    share: float  # of the rate
    options: str = ""
    store: str = STORE
    topic: str = "events"
    steady: bool = False
    keyed: bool = True
    unique: bool = False
    delay: float = 0
    gateway: str = ""


# Those that name no level are flushed before each id, as -p has it by default.
STREAMS = [
    Stream("append", 0.1, "--flush async", steady=True, keyed=False),
    Stream("append-remote", 0.1, store=SERVER, steady=True, unique=True),
    Stream("keyed", 0.1, "--flush none"),
    Stream("compressed", 0.1, "-z --flush async"),
    Stream("synced", 0.05),
    Stream("replicated", 0.05, "--replicas 1"),
    Stream("remote", 0.1, "-z --flush async", SHAKY_SERVER),
    Stream("unique", 0.07, "--flush async", unique=True),
    Stream("unique-remote", 0.08, store=SERVER, unique=True),
    Stream("delayed", 0.05, delay=1.5),
    Stream("jobs", 0.02, topic="jobs"),
    *(
        Stream(f"to-{gateway}", 0.03, gateway=gateway, unique=not gateway.startswith("mqtt"))
        for gateway in ("http", "http-shaky", "stomp", "stomp-shaky", "mqtt", "mqtt-shaky")
    ),
]


class Author:
    """Makes the messages of one stream."""

    def __init__(self, stage: Stage, ledger: Ledger, stream: Stream) -> None:
        self.ledger, self.stream = ledger, stream
        self.chance = stage.chance(f"messages of {stream.name}")
        # The key of an MQTT message is its name, which starts with the topic.
        prefix = f"{stream.topic}/" * stream.gateway.startswith("mqtt")
        self.names = (f"{prefix}{stream.name}.{n}" for n in itertools.count())
        self.change_keys()

    def change_keys(self) -> None:
        self.keys = [Key(next(self.names)) for _ in range(KEYS_AT_ONCE)]

    def write(self, withheld: bool = False) -> Message:
        stream, chance = self.stream, self.chance
        slot = chance.randrange(KEYS_AT_ONCE)
        if len(self.keys[slot].numbers) == KEY_MESSAGES:
            self.keys[slot] = Key(next(self.names))
        key = self.keys[slot] if stream.keyed else None
        bad = 0.1 if stream.topic == "jobs" else 0.002
        (fate,) = chance.choices(["poison", "flaky", "sound"], [bad / 3, bad, 1])
        size = min(int(chance.paretovariate(1.2) * 20), TEXT_BYTES // 2)
        text = chance.randbytes(size).hex()
        return self.ledger.compose(
            stream.name, stream.topic, key, fate, text, stream.delay, withheld
        )

    def command(self) -> list[str]:
        stream = self.stream
        if stream.gateway:
            return [CLIENT, "produce", stream.gateway]
        options = ["-p", "-s", stream.store, *stream.options.split(), *TIMEOUT]
        options += ["-K", "2"] * stream.keyed + ["-U", "1"] * stream.unique
        options += ["--delay", str(stream.delay)] * (stream.delay > 0)
        return ["mq-append", *options, stream.topic]


class Appender:
    """One run of mq-append, which is fed without ever waiting for it."""

    def __init__(self, stage: Stage, author: Author, *options: str) -> None:
        self.ledger, self.counts, self.name = author.ledger, stage.counts, author.stream.name
        self.unanswered: deque[Message] = deque()
        self.answered: deque[Message] = deque(maxlen=20)
        self.unwritten = bytearray()
        self.program = stage.start(self.name, [*author.command(), *options], self.hear, True)
        assert self.program.child.stdin
        self.input = self.program.child.stdin
        os.set_blocking(self.input.fileno(), False)

    def hear(self, its_id: str) -> None:
        if not self.unanswered:
            raise Failure(f"{self.name} printed an id for no message: {its_id}")
        message = self.unanswered.popleft()
        if its_id != "-":
            self.ledger.identify(message, its_id)
        if not message.withheld:
            self.ledger.promise(message)
        self.answered.append(message)

    def send(self, messages: list[Message]) -> None:
        self.unanswered += messages
        self.unwritten += "".join(f"{m.body}\n" for m in messages).encode()
        self.flush()

    def flush(self) -> bool:
        """Return whether there is nothing more to be done."""
        try:
            with suppress(BlockingIOError):
                del self.unwritten[: os.write(self.input.fileno(), self.unwritten)]
        except BrokenPipeError:
            self.unwritten.clear()
        return not self.unwritten

    def close(self, stage: Stage) -> Script[None]:
        if not self.flush():
            yield self.flush
        self.input.close()
        yield from stage.finish(self.program, 0)
        if self.program.status == 0 and self.unanswered:
            raise Failure(f"{self.name} exited 0 with no id for {self.unanswered[0]}")


class Producer:
    def __init__(self, stage: Stage, ledger: Ledger, stream: Stream, rate: float) -> None:
        self.stage, self.ledger, self.stream = stage, ledger, stream
        self.author = Author(stage, ledger, stream)
        self.rate = rate * stream.share
        self.fed, self.credit = time.monotonic(), 1.0
        self.appender = Appender(stage, self.author)
        self.has_succeeded = False

    def feed(self) -> None:
        """Send what the rate has allowed since last time, up to two seconds' worth."""
        now, appender = time.monotonic(), self.appender
        self.credit += min(now - self.fed, 2) * self.rate
        count, self.credit, self.fed = int(self.credit), self.credit % 1, now
        self.has_succeeded |= bool(appender.answered)
        if appender.input.closed:
            return
        if self.ledger.backlog_seconds() > BACKLOG_SECONDS:
            self.stage.counts["messages put off for a backlog"] += count
            count = 0
        count = min(count, WINDOW_MESSAGES - len(appender.unanswered))
        appender.send([self.author.write() for _ in range(count)])

    def restart(self) -> None:
        old, self.appender = self.appender, Appender(self.stage, self.author)
        self.stage.counts["remote producers killed"] += self.stream.store != STORE
        if self.stream.unique:
            again = [*old.answered, *old.unanswered]
            self.stage.counts["messages sent again"] += len(again)
            self.appender.send(again)
        else:
            # The session of a killed client may store its last batch late.
            self.author.change_keys()

    def produce(self) -> Script[None]:
        stage, chance = self.stage, self.stage.chance(f"pace of {self.stream.name}")
        while True:
            program = self.appender.program
            while stage.busy and not program.doomed and program.status is None:
                self.feed()
                yield pause(chance.expovariate(1 / 0.7))
            if stage.busy:
                yield from stage.finish(program)
            yield from self.appender.close(stage)
            if program.status == 0:
                return
            self.restart()


def decide(stage: Stage, verdict: str, name: str, *statuses: int) -> Script[None]:
    """A decision may be repeated, so repeat it until it is known to stand."""
    chance = stage.chance(f"{verdict} {name}")
    while True:
        store = chance.choice([STORE, SERVER])
        program = stage.start("txn", ["mq-txn", "-s", store, *TIMEOUT, verdict, name])
        stage.endanger(program, chance)
        yield from stage.finish(program, *statuses)
        if program.status in statuses:
            return


def transact(stage: Stage, ledger: Ledger) -> Script[None]:
    chance = stage.chance("transactions")
    streams = [Stream(f"txn-{topic}", 0, topic=topic) for topic in ("events", "jobs")]
    authors = [Author(stage, ledger, stream) for stream in streams]
    for number in itertools.count():
        name, whole, messages = f"txn-{number}", True, []
        for author in authors:
            part = [author.write(withheld=True) for _ in range(chance.randint(1, 5))]
            messages += part
            appender = Appender(stage, author, "--txn", name)
            appender.send(part)
            stage.endanger(appender.program, chance)
            yield from appender.close(stage)
            whole &= appender.program.status == 0
        yield pause(chance.uniform(0, 1))
        if whole and chance.random() < 0.7:
            for message in messages:
                message.withheld = False
            yield from decide(stage, "commit", name, 0)
            for message in messages:
                ledger.promise(message)
            stage.counts["transactions committed"] += 1
        else:
            # Producers that were killed early have not opened it.
            yield from decide(stage, "abort", name, *([0] if whole else [0, 66]))
            stage.counts["transactions aborted"] += 1
        rested = pause(chance.uniform(0, 2))
        yield lambda: rested() or not stage.busy
        if not stage.busy:
            return
