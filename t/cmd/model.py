"""Drive the programs at random, and compare them with lists in memory.

usage: model.py SEED STEPS, with MQ_STORE naming a store that is not there yet,
and STORE_DIRECTORY its directory.
"""

import base64
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Optional

TOPICS = {"a": 1, "b": 1, "c": 3}  # and how many queues each has
KEYS = [None, "k", "kk", "é"]
TAGS = [None, "x", "y"]
SIZES = [0, 1, 2, 10, 100, 127, 128, 5000]
GROUPS = ["g", "h"]
CALLS = ["pwritev", "fdatasync", "fsync", "renameat", "unlinkat"]
OLDEST = 100000  # hours; each append is made as if one hour after the last


@dataclass(frozen=True)
class Message:
    topic: str
    queue: int
    offset: int
    id: str
    key: Optional[str]
    tag: Optional[str]
    body: bytes

    @property
    def position(self) -> int:
        return int(self.id[8:22], 16)


def run(*command: str, data: bytes = b"", allow: int = 0) -> bytes:
    print(*command, flush=True)
    result = subprocess.run(command, input=data, stdout=subprocess.PIPE, timeout=60)
    assert result.returncode in (0, allow), result.returncode
    return result.stdout


def wrapped(*wrapper: str) -> list[str]:
    """A sanitizer has to be told to put up with a tracer or a preload."""
    options = os.environ.get("ASAN_OPTIONS", "")
    options += ":detect_leaks=0:verify_asan_link_order=0"
    return ["env", f"ASAN_OPTIONS={options}", *wrapper]


def stored() -> list[Message]:
    return list(map(parse, run("mq-tail", "-j", *TOPICS).splitlines()))


def option(name: str, value: object) -> list[str]:
    return [] if value is None else [name, str(value)]


def parse(line: bytes) -> Message:
    fields = json.loads(line)
    if "body_base64" in fields:
        body = base64.b64decode(fields["body_base64"])
    else:
        body = fields["body"].encode()
    names = ("topic", "queue", "offset", "id", "key", "tag")
    return Message(**{name: fields.get(name) for name in names}, body=body)


def envelope(key: Optional[str], tag: Optional[str], body: bytes) -> bytes:
    fields = {"key": key, "tag": tag, "body_base64": base64.b64encode(body).decode()}
    return json.dumps({k: v for k, v in fields.items() if v is not None}).encode()


class Model:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.log: list[Message] = []
        self.consumed: dict[str, set[Message]] = {g: set() for g in GROUPS}
        self.joined: set[tuple[str, str]] = set()  # group and topic
        # By group and topic: the stored tag, and what it has passed over.
        self.filters: dict[tuple[str, str], str] = {}
        self.passed: dict[str, set[Message]] = {g: set() for g in GROUPS}
        self.ends: Counter[tuple[str, int]] = Counter()
        self.ages: dict[Message, int] = {}
        self.age = OLDEST
        size = self.random.choice(["1k", "8k", "64k"])
        run("mq-topic", "defaults", f"segment-size={size}")
        for topic, queues in TOPICS.items():
            run("mq-topic", "create", topic, f"queues={queues}")

    def maybe(self, below: int) -> Optional[int]:
        return self.random.choice([None, self.random.randrange(below)])

    def killer(self) -> list[str]:
        """Mostly nothing; or a wrapper that kills at some system call."""
        if self.random.randrange(4) > 0:
            return []
        call, when = self.random.choice(CALLS), self.random.randint(1, 4)
        inject = f"inject={call}:signal=KILL:when={when}"
        return wrapped("strace", "-o", os.devnull, "-e", call, "-e", inject)

    def append(self) -> None:
        choose = self.random.choice
        topic = choose(list(TOPICS))
        queue = self.random.randrange(TOPICS[topic])
        bodies = [
            self.random.randbytes(choose(SIZES)).translate(None, b"\n\0")
            for _ in range(choose([0, 1, 2, 5, 20]))
        ]
        if choose([True, False]):
            rows = [(choose(KEYS), choose(TAGS), body) for body in bodies]
            options = ["-j"]
            data = b"\n".join(envelope(*row) for row in rows)
        else:
            key, tag, end = choose(KEYS), choose(TAGS), choose([b"\n", b"\0"])
            rows = [(key, tag, body) for body in bodies]
            options = option("-k", key) + option("-t", tag)
            options += ["-0"] if end == b"\0" else []
            data = b"".join(body + end for body in bodies)
        options += choose([[], ["-z"]]) + option("--batch", choose([None, 1, 3]))
        options += ["-p", "--flush=none", "-q", str(queue)]
        self.age -= 1
        clock = wrapped("faketime", "--exclude-monotonic", "-f", f"-{self.age}h")
        killer = self.killer()
        command = [*clock, *killer, "mq-append", topic, *options]
        ids = run(*command, data=data, allow=1 if killer else 0).decode().split()
        if killer:  # more may have been stored than was acknowledged
            acknowledged, ids = ids, [m.id for m in stored()[len(self.log) :]]
            assert ids[: len(acknowledged)] == acknowledged
        assert len(ids) == len(rows) or (killer and len(ids) < len(rows))
        for given, row in zip(ids, rows):
            message = Message(topic, queue, self.ends[topic, queue], given, *row)
            self.ends[topic, queue] += 1
            self.ages[message] = self.age
            self.log.append(message)

    def check(self, arguments: list[str], expected: list[Message]) -> list[Message]:
        """Read some of what is expected, and return that."""
        most = self.maybe(40)
        expected = expected[:most]
        command = ["mq-tail", *arguments, *option("-m", most)]
        form = self.random.choice(["-j", "-0", None])
        if form == "-j":
            assert list(map(parse, run(*command, form).splitlines())) == expected
        elif form == "-0":
            assert run(*command, form) == b"".join(m.body + b"\0" for m in expected)
        else:
            assert run(*command) == b"".join(m.body + b"\n" for m in expected)
        return expected

    def some_topics(self) -> list[str]:
        return self.random.sample(list(TOPICS), self.random.randint(1, len(TOPICS)))

    def read(self) -> None:
        topics = self.some_topics()
        key = self.random.choice([None, self.random.choice(KEYS)])
        tag = self.random.choice(TAGS)
        options = option("-k", key) + option("-t", tag)
        expected = [
            m
            for m in self.log
            if m.topic in topics and key in (None, m.key) and tag in (None, m.tag)
        ]
        if (last := self.maybe(60)) is not None:
            options += option("-n", last)
            expected = expected[max(0, len(expected) - last) :]
        elif (offset := self.maybe(100)) is not None:
            options += ["-q", "0", *option("-o", offset)]
            expected = [m for m in expected if m.queue == 0 and m.offset >= offset]
        self.check(topics + options, expected)

    def consume(self) -> None:
        group = self.random.choice(list(self.consumed))
        done, topics = self.consumed[group], self.some_topics()
        options = self.random.choice([[], [], ["--peek"], ["--at-most-once"]])
        stored_tag = self.filters.get((group, topics[0]))
        tag = self.random.choice([stored_tag] * 4 + TAGS)
        arguments = [*topics, "-g", group, *options, *option("-t", tag)]
        waiting = [m for m in self.log if m.topic in topics and m not in done]
        wanted = [m for m in waiting if tag in (None, m.tag)]
        others = [t for t in topics if self.filters.get((group, t), tag) != tag]
        if "--peek" in options:
            self.check(arguments, wanted)
        elif others:
            self.refused(arguments, {m for t in others for m in self.of(t)} & self.passed[group])
        elif tag is None:
            done.update(self.check(arguments, waiting))
            self.joined.update((group, topic) for topic in topics)
        else:  # to the end, so that it is known what the filter has passed over
            assert list(map(parse, run("mq-tail", "-j", *arguments).splitlines())) == wanted
            done.update(waiting)
            self.passed[group].update(set(waiting) - set(wanted))
            self.joined.update((group, topic) for topic in topics)
            self.filters.update(((group, topic), tag) for topic in topics)

    def refused(self, arguments: list[str], passed: set[Message]) -> None:
        print("mq-tail", *arguments, flush=True)
        result = subprocess.run(["mq-tail", *arguments], capture_output=True, timeout=60)
        assert (result.returncode, result.stdout) == (78, b""), result
        assert f"passed over {len(passed)} message".encode() in result.stderr, (passed, result)

    def clear_filter(self, group: str, topic: str) -> None:
        self.filters.pop((group, topic), None)
        self.passed[group].difference_update(self.of(topic))

    def seek(self) -> None:
        group, topic = self.random.choice(GROUPS), self.random.choice(list(TOPICS))
        places = {"earliest": 0, "latest": sys.maxsize}
        if TOPICS[topic] == 1:
            places.update((str(m.offset), m.offset) for m in self.of(topic)[-3:])
        place = self.random.choice(list(places))
        run("mq-group", "seek", group, topic, place)
        self.joined.add((group, topic))
        self.clear_filter(group, topic)
        done = self.consumed[group]
        done.difference_update(self.of(topic))
        done.update(m for m in self.of(topic) if m.offset < places[place])

    def ungroup(self) -> None:
        group = self.random.choice(GROUPS)
        if any((group, topic) in self.joined for topic in TOPICS):
            run("mq-group", "delete", group)
        self.joined -= {(group, topic) for topic in TOPICS}
        self.consumed[group].clear()
        for topic in TOPICS:
            self.clear_filter(group, topic)

    def query(self) -> None:
        key = self.random.choice(KEYS[1:])
        found = run("mq-query", "-j", "-k", str(key), allow=1).splitlines()
        assert list(map(parse, found)) == [m for m in self.log if m.key == key]

    def of(self, topic: str) -> list[Message]:
        return [m for m in self.log if m.topic == topic]

    def readers(self, message: Message) -> list[bool]:
        """For each group that reads its topic, whether it has read this."""
        groups = [g for g in GROUPS if (g, message.topic) in self.joined]
        return [message in self.consumed[group] for group in groups]

    def beyond(self, limit: int) -> set[Message]:
        """All but each topic's newest frames that fit in so many bytes."""
        frames = map(bytes.split, run("mq-check", "--dump").splitlines())
        sizes = {int(frame[0]): int(frame[1]) for frame in frames}
        totals: Counter[str] = Counter()
        excess = set()
        for message in reversed(self.log):
            totals[message.topic] += sizes.pop(message.position, 0)
            if totals[message.topic] > limit:
                excess.add(message)
        return excess

    def collect(self) -> None:
        choose = self.random.choice
        hours = self.age + self.random.randrange(20)
        age = choose(["forever", "consumed", f"{hours}h30m", f"{hours}h30m"])
        size = choose([None, None, 1000, 30000])
        drop = choose([[], ["--drop-unread"]])
        doomed = set() if size is None else self.beyond(size)
        if age == "consumed":
            doomed.update(m for m in self.log if set(self.readers(m)) == {True})
        elif age != "forever":
            doomed.update(m for m in self.log if self.ages[m] > hours)
        if not drop:
            doomed = {m for m in doomed if all(self.readers(m))}
        options = ["--max-age", age, *option("--max-size", size), *drop]
        options += option("--pack-after", choose([None, 0, f"{self.age + 5}h"]))
        killer = self.killer()
        run(*killer, "mq-gc", *options, allow=-signal.SIGKILL if killer else 0)
        found = stored()
        if not killer or found != self.log:
            self.log = [m for m in self.log if m not in doomed]
        assert found == self.log

    def recreate(self) -> None:
        topic = self.random.choice(list(TOPICS))
        for group in GROUPS:
            self.clear_filter(group, topic)
        run("mq-topic", "delete", topic)
        run("mq-topic", "create", topic, f"queues={TOPICS[topic]}")
        self.log = [m for m in self.log if m.topic != topic]
        self.joined -= {(group, topic) for group in GROUPS}
        for queue in range(TOPICS[topic]):
            self.ends[topic, queue] = 0

    def rebuild(self) -> None:
        run("mq-index", "--rebuild")

    def verify(self) -> None:
        said = subprocess.run(["mq-check"], capture_output=True, check=True).stderr
        assert said == b"", said
        assert stored() == self.log
        for group, done in self.consumed.items():
            found = run("mq-tail", "-j", "--peek", "-g", group, *TOPICS).splitlines()
            assert list(map(parse, found)) == [m for m in self.log if m not in done]
        rows = map(json.loads, run("mq-group", "list", "-j").splitlines())
        shown = {(r["group"], r["topic"]): r["filter"] for r in rows if r.get("filter")}
        assert shown == {place: f"-t {tag}" for place, tag in self.filters.items()}

    def drop_derived(self) -> None:
        self.verify()
        for name in ("queues", "state", "index", "run"):
            shutil.rmtree(os.path.join(os.environ["STORE_DIRECTORY"], name), True)
        self.verify()


def main() -> None:
    seed, steps = map(int, sys.argv[1:])
    print("seed", seed)
    model = Model(seed)
    weights = {
        model.append: 40,
        model.read: 15,
        model.consume: 18,
        model.collect: 12,
        model.query: 5,
        model.seek: 3,
        model.ungroup: 2,
        model.drop_derived: 2,
        model.recreate: 2,
        model.rebuild: 2,
    }
    for action in model.random.choices(list(weights), list(weights.values()), k=steps):
        action()
    model.drop_derived()


if __name__ == "__main__":
    main()
