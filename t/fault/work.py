"""Producers, workers, a pipe and gc on one store, killed and cut off at random.

usage: work.py SEED SECONDS, with MQ_STORE naming a store that is not there yet,
and the shell functions cut_power and remount_disk exported for its disk.

The run goes in rounds.  Each ends with every process killed, and mostly with a
power cut; a group that nothing kills then reads what the topic has gained,
before gc can take it.  The jobs keep journals, which are not on that disk.
The seed fixes the choices, but not how the processes interleave.
"""

import contextlib
import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Optional

ATTEMPTS = 3
BACKLOG = 150  # producers stay within so many messages of the slowest group
EXTRA_ROUNDS = 20  # each longer, for a slow machine to see all the EVENTS
EVENTS = ["kills", "cuts", "retries", "dead letters", "redrives", "packings",
          "releases", "commits", "aborts", "resolves", "resends"]
ALARMS = re.compile("damaged|differ|missed|rebuilding|have to wait")
FILTER = ["sed", "/3 /d; /7 /p"]

# A body is NAME KEY FATE, and a line of a journal NAME ATTEMPT ANSWER.
JOB = ["sh", "-c", """read -r name _ fate
    case $fate.$MQ_ATTEMPT in poison.* | flaky.1) end=retry ;; *) end=ok ;; esac
    echo "$name $MQ_ATTEMPT $end" >>"$MQ_GROUP.journal" && [ $end = ok ]"""]
COPROCESS = ["perl", "-e", r"""$| = 1; open JOURNAL, ">>co.journal" or die;
    while (<STDIN>) {
        ($name, $fate) = /"body":"(\S+) \S+ (\w+)/;
        ($attempt) = /"attempt":(\d+)/;
        $end = "$fate.$attempt" =~ /^poison|^flaky.1$/ ? "retry" : "ok";
        syswrite JOURNAL, "$name $attempt $end\n" or die;
        print "$end\n";
    }"""]
# With sync, what a journal shows to have been started outlives a power cut.
GROUPS = {
    "plain": ["-P", "2", "--flush", "sync", "--", *JOB],
    "ordered": ["-P", "2", "--ordered", "--flush", "sync", "--", *JOB],
    "co": ["--coprocess", "-j", "--", *COPROCESS],
}
RESOLVE = ["mq-txn", "resolve", "--", "sh", "-c", 'tee -a resolved <"$MQ_TXN.verdict"']


def work(group: str, *options: str) -> list[str]:
    return ["mq-work", "-g", group, "--attempts", str(ATTEMPTS), "--lease",
            "300ms", "--backoff", "10ms", *options, "jobs", *GROUPS[group]]


def pipe(*options: str) -> list[str]:
    return ["mq-pipe", "-g", "pipe", *options, "jobs", "piped", "--", *FILTER]


def calmly(*command: str, text: str = "", statuses=(0,)) -> str:
    """Run a command that nothing will kill."""
    done = subprocess.run(command, input=text, text=True, capture_output=True,
                          timeout=200, check=False)
    assert done.returncode in statuses and not ALARMS.search(done.stderr), done
    return done.stdout


def kill(process: subprocess.Popen) -> None:
    """With its group: strace, killed as it starts, leaves a child stopped."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def records(*command: str, **options) -> list[dict]:
    return [json.loads(line) for line in calmly(*command, **options).splitlines()]


def name_of(message: dict) -> str:
    return message["body"].split()[0]


def journal(group: str) -> list[list[str]]:
    lines = Path(f"{group}.journal").read_text().splitlines()
    return [line.split() for line in lines]


@dataclass
class Batch:
    """What one producer is to send, and what it was told."""

    topic: str
    bodies: list[str]
    delay: float
    begun: float = field(default_factory=time.time)
    ids: list[str] = field(default_factory=list)  # of those acknowledged
    ended: bool = False  # with status 0
    in_transaction: bool = False


@dataclass
class Transaction:
    name: str
    parts: list[Batch]
    outcome: Optional[str] = None  # if it is certain


class Run:
    def __init__(self, seed: int):
        self.chance = random.Random(seed)
        self.lock = threading.Lock()
        self.running: set[subprocess.Popen] = set()
        self.over = threading.Event()  # the round is
        self.numbers = itertools.count()
        self.verdicts = itertools.cycle(["commit", "abort", "commit"])
        self.allowance = 0
        self.seen: Counter = Counter()
        self.batches: list[Batch] = []
        self.unsent: list[Batch] = []
        self.transactions: list[Transaction] = []
        self.stored: list[dict] = []

    # Processes

    def risk(self, chance, command, text="", statuses=(0,), calls=8, odds=0.4):
        """Run it, with those odds of a kill at one of its first so many writes,
        or at an early sync or rename.  Returns its status, which is None if the
        round is over, and its output."""
        if chance.random() < odds:
            call = chance.choice(["pwritev"] * 4 + ["fdatasync", "renameat"])
            when = chance.randint(1, calls if call == "pwritev" else calls // 4)
            command = ["strace", "-D", "-o", "/dev/null", "-e", f"trace={call}",
                       "-e", f"inject={call}:signal=KILL:when={when}", *command]
        with self.lock:
            if self.over.is_set():
                return None, ""
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                stderr=subprocess.PIPE, text=True, process_group=0)
            self.running.add(process)
        output, errors = process.communicate(text)
        with self.lock:
            self.running.remove(process)
            killed = process.returncode == -signal.SIGKILL
            self.seen["kills"] += killed and not self.over.is_set()
        assert killed or process.returncode in statuses, (process, errors)
        assert not ALARMS.search(errors), (process, errors)
        return process.returncode, output

    def kill_any(self, chance) -> None:
        with self.lock:
            if self.running:
                kill(chance.choice(list(self.running)))

    # Producers

    def make_batch(self, chance, topic="jobs") -> Batch:
        fates = chance.choices(["fine", "flaky", "poison"], [16, 3, 1],
                               k=chance.randint(1, 12))
        bodies = [f"{next(self.numbers)} k{chance.randrange(7)} {fate} "
                  + "." * chance.choice([0, 0, 500]) for fate in fates]
        batch = Batch(topic, bodies, chance.choice([0, 0, 0.05, 0.5]))
        with self.lock:
            self.allowance -= len(bodies)
            self.batches.append(batch)
        return batch

    def send(self, chance, batch: Batch, *options: str) -> None:
        status, output = self.risk(chance, [
            "mq-append", "-p", "--flush", "sync", "-K", "2", "--batch", "4",
            *(["--delay", f"{batch.delay * 1000:.0f}ms"] if batch.delay else []),
            *options, batch.topic], "".join(f"{b}\n" for b in batch.bodies))
        ids = re.findall(r"(\w{32})\n", output)
        assert all(a == b for a, b in zip(ids, batch.ids)), (batch, ids)
        batch.ids = max(ids, batch.ids, key=len)
        batch.ended = status == 0

    def produce(self, chance) -> None:
        if self.allowance > 0:
            self.send(chance, self.make_batch(chance))

    def produce_unique(self, chance) -> None:
        if self.unsent:
            self.seen["resends"] += 1
        elif self.allowance > 0:
            self.unsent.append(self.make_batch(chance))
        else:
            return
        self.send(chance, self.unsent[0], "-U", "1")
        if self.unsent[0].ended:
            self.unsent.pop()

    def transact(self, chance) -> None:
        if self.allowance <= 0:
            return
        txn = Transaction(f"x{len(self.transactions)}",
                          [self.make_batch(chance, t) for t in ("jobs", "side")])
        self.transactions.append(txn)
        for part in txn.parts:
            part.in_transaction = True
            self.send(chance, part, "--txn", txn.name)
        if all(part.ended for part in txn.parts):
            verdict = txn.outcome = next(self.verdicts)
            if chance.random() < 0.7:
                status, _ = self.risk(chance, ["mq-txn", verdict, txn.name], odds=0.8)
                if status == 0:  # if it is ever open again, let that show
                    verdict = "abort" if verdict == "commit" else "commit"
        else:
            # It is refused unless each part is whole or was never begun.
            verdict = "abort"
            status, _ = self.risk(chance, ["mq-txn", "commit", txn.name],
                                  statuses=(0, 65, 66), calls=4)
            txn.outcome = {0: "commit", 65: "abort"}.get(status)
        Path(f"{txn.name}.verdict").write_text(f"{verdict}\n")

    # Rounds

    def resolve(self, chance) -> None:
        self.risk(chance, RESOLVE, statuses=(0, 1))

    def redrive(self, chance) -> None:
        status, _ = self.risk(chance, ["mq-group", "redrive", "co"], odds=0.7)
        self.seen["redrives"] += status == 0

    def actors(self, slowness: float) -> list:
        """Each is a step to repeat, and the longest pause before it."""
        def program(command, calls, odds=0.4):
            return lambda chance: self.risk(chance, command, calls=calls, odds=odds)

        return [
            (self.produce, 0.2), (self.produce_unique, 0.2), (self.transact, 0.2),
            (self.resolve, 0.5), (self.redrive, 0.6), (self.kill_any, 0.15 * slowness),
            (program(["mq-gc"], 8), 0.3),
            (program(["mq-gc", "--pack-after", "0"], 8), 1),
            (program(["mq-check"], 4), 1),
            (program(["mq-tail", "-f", "-n", "0", "jobs", "side"], 8), 0.05),
            (program(pipe("-f", "--batch", "5"), 16, 0.9), 0.05),
            *[(program(work(group, "-f"), 40), 0.05) for group in [*GROUPS] * 2],
        ]

    def repeat(self, step, pause: float, seed: float) -> None:
        chance = random.Random(seed)
        while not self.over.wait(chance.uniform(0, pause)):
            step(chance)

    def play_round(self, slowness: float = 1) -> None:
        begun = min(len({line[0] for line in journal(g)}) for g in GROUPS)
        self.allowance = BACKLOG - (len(self.stored) - begun)
        self.over.clear()
        actors = self.actors(slowness)
        with ThreadPoolExecutor(len(actors)) as pool:
            futures = [pool.submit(self.repeat, *actor, self.chance.random())
                       for actor in actors]
            try:
                time.sleep(self.chance.uniform(0.3, 1.2) * slowness)
            finally:
                with self.lock:
                    self.over.set()
                    for process in self.running:
                        kill(process)
        for future in futures:
            future.result()
        # Not while they run: a sync that races the shutdown of ext4 can report
        # success for what is lost, and in a real cut nobody would hear it.
        if self.chance.random() < 0.7:
            calmly("bash", "-c", "cut_power && remount_disk")
            self.seen["cuts"] += 1
        self.audit()

    def audit(self) -> None:
        calmly("mq-check")
        self.stored += records("mq-tail", "-g", "audit", "-j", "--flush", "sync", "jobs")
        names = {name_of(message) for message in self.stored}
        outcomes = [txn.outcome for txn in self.transactions]
        self.seen |= Counter({
            "messages": len(names),
            "retries": sum(line[1] != "1" for g in GROUPS for line in journal(g)),
            "dead letters": min(len(dead_letters(g)) for g in GROUPS),
            "packings": len(list(Path(os.environ["MQ_STORE"]).glob("*/*.zst"))),
            "releases": sum(b.delay > 0 and b.bodies[0].split()[0] in names
                            for b in self.batches),
            "resolves": len(Path("resolved").read_text().split()),
            "commits": outcomes.count("commit"),
            "aborts": outcomes.count("abort"),
        })

    def finish(self) -> None:
        """With no more faults, do all that is left."""
        for batch in self.unsent:
            calmly("mq-append", "-K", "2", "-U", "1", "--delay",
                   f"{batch.delay * 1000:.0f}ms", "jobs",
                   text="".join(f"{body}\n" for body in batch.bodies))
            batch.ended = True
        calmly(*RESOLVE)
        assert not records("mq-txn", "list", "-j")
        deadline = time.monotonic() + 30
        while any(line.get("delayed") for line in records("mq-stat", "-j")):
            assert time.monotonic() < deadline, "some stay delayed"
            time.sleep(0.05)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda g: calmly(*work(g), statuses=(0, 1)), GROUPS))
        calmly(*pipe())
        self.audit()


# The verdict


def dead_letters(group: str) -> list[dict]:
    return records("mq-tail", "-j", f"{group}.dead", statuses=(0, 66))


def check_batch(batch: Batch, found: dict[str, dict]) -> int:
    """Returns how many of it are there."""
    messages = [found.pop(body, None) for body in batch.bodies]
    present = [message for message in messages if message]
    assert messages[:len(present)] == present, ("a gap", batch)
    for message, printed in zip(present, batch.ids):
        assert message["id"] == printed, ("another id", message, batch)
    for message in present:
        stored = datetime.fromisoformat(message["time"]).timestamp()
        assert stored >= batch.begun + batch.delay, ("early", message, batch)
    if not batch.in_transaction:
        due = len(batch.bodies) if batch.ended else len(batch.ids)
        assert len(present) >= due, ("acknowledged and lost", batch)
    return len(present)


def check_transaction(txn: Transaction, counts: list[int]) -> None:
    committed = any(counts) or txn.outcome == "commit"
    assert not (committed and txn.outcome == "abort"), ("not absent", txn)
    for part, count in zip(txn.parts, counts):
        whole = len(part.bodies)
        allowed = [0] if not committed else [whole] if part.ids else [0, whole]
        assert count in allowed, ("not whole", counts, txn)


def check_stored(run: Run) -> None:
    messages = run.stored + records("mq-tail", "-j", "side")
    copies = Counter(message["body"] for message in messages)
    assert max(copies.values()) == 1, ("stored twice", copies.most_common(1))
    found = {message["body"]: message for message in messages}
    counts = {id(batch): check_batch(batch, found) for batch in run.batches}
    assert not found, ("never sent", found)
    for txn in run.transactions:
        check_transaction(txn, [counts[id(part)] for part in txn.parts])


def check_group(group: str, stored: list[dict]) -> None:
    lines = journal(group)
    done = {name for name, _, answer in lines if answer == "ok"}
    letters = dead_letters(group)
    dead = Counter(name_of(letter) for letter in letters)
    for message in stored:
        name = name_of(message)
        assert name in done or name in dead, ("neither done nor dead", group, message)
        assert dead[name] <= 1, ("dead twice", group, message)
    for letter in letters:
        assert letter["headers"]["mq-attempts"] == str(ATTEMPTS), (group, letter)
    assert all(int(attempt) <= ATTEMPTS for _, attempt, _ in lines), group
    if "sync" in GROUPS[group]:
        runs = Counter((name, attempt) for name, attempt, _ in lines)
        assert max(runs.values()) == 1, ("not counted", group, runs.most_common(1))
    assert not calmly("mq-tail", "-g", group, "--peek", "jobs"), ("lags", group)


def check_order(stored: list[dict]) -> None:
    """No job starts before the one ahead of it with its key has succeeded or,
    if it never does, has had all its attempts."""
    starts, ends, succeeded = {}, {}, set()
    for at, (name, _, answer) in enumerate(journal("ordered")):
        starts.setdefault(name, at)
        if name not in succeeded:
            ends[name] = at
        if answer == "ok":
            succeeded.add(name)
    last: dict[str, int] = defaultdict(lambda: -1)
    for message in stored:
        if (name := name_of(message)) in starts:
            assert starts[name] > last[message["key"]], ("out of order", message)
            last[message["key"]] = ends[name]


def check(run: Run) -> None:
    check_stored(run)
    for group in GROUPS:
        check_group(group, run.stored)
    check_order(run.stored)
    for queue in range(3):
        bodies = "".join(m["body"] + "\n" for m in run.stored if m["queue"] == queue)
        piped = calmly("mq-tail", "-q", str(queue), "piped")
        assert piped == calmly(*FILTER, text=bodies), ("piped", queue)
    calmly("mq-gc", "--pack-after", "0")
    assert not calmly("mq-tail", "jobs"), "what is consumed is still kept"
    frames = calmly("mq-check", "--dump").count("Z work ")
    assert frames < len(journal("ordered")), "the work frames were not packed"
    calmly("mq-check")


def main() -> None:
    run = Run(int(sys.argv[1]))
    end = time.monotonic() + float(sys.argv[2])
    calmly("mq-topic", "defaults", "segment-size=16k")
    calmly("mq-topic", "create", "jobs", "queues=3", "max-age=consumed")
    calmly("mq-topic", "create", "side")
    for group in [*GROUPS, "pipe", "audit"]:
        calmly("mq-group", "seek", group, "jobs", "earliest")
    for group in GROUPS:
        Path(f"{group}.journal").touch()
    Path("resolved").touch()
    while time.monotonic() < end:
        run.play_round()
    for extra in range(EXTRA_ROUNDS):
        if not all(run.seen[event] for event in EVENTS):
            run.play_round(slowness=1 + extra / 2)
    print(", ".join(f"{count} {event}" for event, count in sorted(run.seen.items())))
    assert all(run.seen[event] for event in EVENTS), "too little happened"
    run.finish()
    check(run)


if __name__ == "__main__":
    main()
