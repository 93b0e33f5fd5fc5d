"""The checker: what was sent, what was promised, and who has been given it.

A message is remembered for MEMORY_SECONDS and must have reached everyone by
then, so the ledger does not grow with the run.  A body is NUMBER KEY FATE TEXT.
"""

import itertools
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from loop import Failure

MEMORY_SECONDS = 120
ATTEMPTS = 4
WITNESS = "witness"  # the group that reads every topic of the load, and is never killed


@dataclass(frozen=True)
class Reader:
    name: str
    topic: str
    ordered: bool = False  # it first gets the messages of a key in their order
    once: bool = False  # and never again
    leases: bool = False  # it heeds a message's fate, and has dead letters


@dataclass(slots=True)
class Key:
    name: str
    numbers: list[int] = field(default_factory=list)
    latest: dict[str, int] = field(default_factory=dict)  # for each reader


@dataclass(slots=True)
class Message:
    number: int
    source: str
    topic: str
    key: Key | None
    fate: str
    body: str
    sent: float
    due: float
    withheld: bool  # in a transaction that nobody has tried to commit
    promised: bool = False
    id: str = ""
    done: int = 0  # a bit for each reader
    dead: int = 0

    def __str__(self) -> str:
        key = self.key.name if self.key else "none"
        return f"message {self.number} of {self.source} (key {key}, id {self.id or '?'})"


class Ledger:
    def __init__(self, readers: list[Reader]) -> None:
        self.readers = {(r.name, r.topic): (r, 1 << n) for n, r in enumerate(readers)}
        self.audience: Counter[str] = Counter()
        for reader, bit in self.readers.values():
            self.audience[reader.topic] |= bit
        self.numbers = itertools.count()
        self.messages: dict[int, Message] = {}
        self.remembered: deque[Message] = deque()
        self.under_way: deque[Message] = deque()
        self.next_offsets: Counter[tuple[str, str]] = Counter()
        self.counts: Counter[str] = Counter()

    # What producers do

    def compose(
        self,
        source: str,
        topic: str,
        key: Key | None,
        fate: str,
        text: str,
        delay: float,
        withheld: bool,
    ) -> Message:
        number, now = next(self.numbers), time.time()
        body = f"{number} {key.name if key else '-'} {fate} {text}"
        message = Message(number, source, topic, key, fate, body, now, now + delay, withheld)
        if key:
            key.numbers.append(number)
        self.messages[number] = message
        self.remembered.append(message)
        self.under_way.append(message)
        self.counts["messages sent"] += 1
        return message

    def identify(self, message: Message, its_id: str) -> None:
        if message.id not in ("", its_id):
            raise Failure(f"{message} also has the id {its_id}")
        message.id = its_id

    def promise(self, message: Message) -> None:
        self.counts["messages acknowledged"] += not message.promised
        message.promised = True

    # What readers report

    def recognize(self, who: str, body: str) -> Message:
        number = body.partition(" ")[0]
        message = self.messages.get(int(number)) if number.isdecimal() else None
        if not message:
            raise Failure(f"{who} got what was not sent, or long ago: {body[:80]!r}")
        if body != message.body:
            raise Failure(f"{who} got {message} altered: {body!r}")
        if message.withheld:
            raise Failure(f"{who} got {message}, which was not committed")
        if time.time() < message.due:
            raise Failure(f"{who} got {message} before it was due")
        return message

    def reader_of(self, name: str, message: Message) -> tuple[Reader, int]:
        if (name, message.topic) not in self.readers:
            raise Failure(f"{name} got {message}, which is of another topic")
        return self.readers[name, message.topic]

    def deliver(self, name: str, message: Message) -> None:
        reader, bit = self.reader_of(name, message)
        if message.done & bit:
            if reader.once:
                raise Failure(f"{name} got {message} twice")
            self.counts["deliveries repeated"] += 1
            return
        message.done |= bit
        self.counts["deliveries"] += 1
        if reader.ordered and message.key:
            latest = message.key.latest.get(name, -1)
            if latest > message.number:
                raise Failure(f"{name} got {message} after message {latest}")
            message.key.latest[name] = message.number

    def attempt(self, name: str, attempt: int, succeeded: bool, body: str) -> None:
        message = self.recognize(name, body)
        if not 1 <= attempt <= ATTEMPTS:
            raise Failure(f"{name} made attempt {attempt} at {message}")
        if succeeded:
            self.deliver(name, message)
        else:
            self.counts["attempts failed"] += 1

    def bury(self, name: str, attempts: int, message: Message) -> None:
        """Kills use up attempts, so a sound message may end here too."""
        reader, bit = self.reader_of(name, message)
        if not reader.leases or message.dead & bit or attempts != ATTEMPTS:
            raise Failure(f"{name} has a wrong or second dead letter of {message}")
        message.dead |= bit
        self.counts["dead letters"] += 1
        self.counts["dead letters of sound messages"] += message.fate != "poison"

    def advance(self, topic: str, queue: str, offset: int) -> None:
        expected = self.next_offsets[topic, queue]
        if offset != expected:
            raise Failure(f"{topic}/{queue} has offset {offset} in place of {expected}")
        self.next_offsets[topic, queue] += 1

    # Verdicts

    def is_stored(self, message: Message) -> bool:
        return bool(message.done & self.reader_of(WITNESS, message)[1])

    def lacking(self, message: Message) -> int:
        """What was not acknowledged must reach all readers or none."""
        reached = message.done | message.dead
        return self.audience[message.topic] & ~reached if message.promised or reached else 0

    def insist(self, message: Message) -> None:
        if lacking := self.lacking(message):
            names = ", ".join(r.name for r, bit in self.readers.values() if bit & lacking)
            raise Failure(f"{message} has not reached {names}")

    def forget_old(self) -> None:
        horizon = time.time() - MEMORY_SECONDS
        while self.remembered and self.remembered[0].sent < horizon:
            self.insist(self.remembered[0])
            del self.messages[self.remembered.popleft().number]

    def backlog_seconds(self) -> float:
        """Roughly the age of the oldest message that some reader is owed."""
        while self.under_way:
            message = self.under_way[0]
            age = time.time() - message.due
            if age < 2 or self.lacking(message):
                return age
            self.under_way.popleft()
        return 0

    def is_settled(self) -> bool:
        return not any(map(self.lacking, reversed(self.remembered)))

    def close(self) -> None:
        for message in self.remembered:
            self.insist(message)
