"""The course of a soak: set up, load and strike, drain, and compare the stores."""

import hashlib
import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import disk
import services
from chores import Chores, insist_on_silence
from gauges import SAMPLES, Gauges
from ledger import MEMORY_SECONDS, Ledger
from loop import Failure, Loop
from producers import STREAMS, Producer, transact
from services import MQTT_GATEWAYS, READERS, REPLICAS, STORE, Service
from stage import CLIENT, PATIENCE_SECONDS, Condition, Script, Stage, pause

MAX_AGE_SECONDS = 20
UNIQUE_WINDOW_SECONDS = 70
SECONDS_AN_OUTAGE = 120  # of load, for each full disk that follows it
KEEPSAKE = "stored first, and never to expire"

# However slow the machine, a run goes on until it has seen each of these.
EVENTS = [
    "blows: kill",
    "deliveries",
    "lookups",
    "messages expired",
    "runs of mq-check",
    "transactions committed",
]
RECORDS = "transactions aborted", "transactions committed", "remote producers killed"


class Soak:
    def __init__(self, seed: int, seconds: float, rate: float, blows: float, fills: bool) -> None:
        self.fills = fills
        self.seconds, self.rate, self.blows = seconds, rate, blows
        self.max_age = min(seconds / 4, MAX_AGE_SECONDS)
        self.loop = Loop(Path("journal"))
        self.ledger = Ledger(READERS)
        self.counts = self.ledger.counts
        self.stage = Stage(self.loop, seed, self.counts)
        self.gauges = Gauges([STORE, *REPLICAS], Path("samples"))
        self.producers: list[Producer] = []
        self.services: list[Service] = []
        self.ended: dict[str, Condition] = {}

    def found(self) -> None:
        call, here = self.stage.call, ("-s", STORE)
        kept = f"max-age={self.max_age:.3f}"
        settings = "segment-size=128k", f"unique-window={UNIQUE_WINDOW_SECONDS}", kept
        call("mq-topic", *here, "defaults", *settings)
        for topic in "events", "jobs", "staged":
            call("mq-topic", *here, "create", topic, "queues=4")
        call("mq-topic", *here, "create", "keepsake", "max-age=forever")
        Path("keepsake").write_text(KEEPSAKE)
        call("mq-append", *here, "keepsake", "keepsake")
        call("mq-append", *here, "--delay", "365d", "events", "keepsake")
        # A group holds back expiry only once it has a cursor.
        cursors = [(r.name, r.topic) for r in READERS if r.name not in MQTT_GATEWAYS]
        cursors.append(("witness", "staged"))
        for dead in (f"{r.name}.dead" for r in READERS if r.leases):
            call("mq-topic", *here, "create", dead, kept)
            cursors.append(("witness", dead))
        for group, topic in cursors:
            call("mq-group", *here, "seek", group, topic, "earliest")
        for replica in REPLICAS:
            call(*services.replicate(STORE, replica))
        services.hear_workers(self.loop, self.ledger)

    def raise_services(self, new: list[Service]) -> None:
        self.services += new
        for service in new:
            self.ended[service.name] = self.stage.play(service.keep_running(self.stage))
        self.stage.tick()

    def end_services(self, old: list[Service]) -> None:
        for service in old:
            service.wanted = False
        self.stage.await_all("programs to end", [self.ended[s.name] for s in old])

    def deal_blows(self) -> Script[None]:
        """Each comes just after a batch is sent, when the programs are at work."""
        stage, chance = self.stage, self.stage.chance("blows")
        victims = {s.name: s.parent for s in self.services if not s.steady}
        feeders = {p.stream.name: p for p in self.producers}
        victims |= {name: False for name, p in feeders.items() if not p.stream.steady}
        while stage.busy:
            name = chance.choice(list(victims))
            feeders.get(name, chance.choice(self.producers)).feed()
            time.sleep(min(chance.expovariate(1 / 0.002), 0.02))
            stage.strike(stage.programs[name], chance, victims[name])
            rested = pause(chance.expovariate(self.blows))
            yield lambda: rested() or not stage.busy

    def take_samples(self) -> Script[None]:
        steady = [s.name for s in self.services if s.steady]
        steady += [stream.name for stream in STREAMS if stream.steady]
        self.gauges.pids = {name: self.stage.programs[name].child.pid for name in steady}
        yield lambda: all(p.has_succeeded for p in self.producers)
        while True:
            self.gauges.sample(self.loop.now())
            rested = pause(max(self.seconds / SAMPLES, 1))
            yield lambda: rested() or not self.stage.busy
            if not self.stage.busy or self.stage.disk_fills:
                return

    def supervise(self, began: float) -> Script[None]:
        while self.stage.busy:
            self.ledger.forget_old()
            insist_on_no_reports()
            if sys.stderr.isatty():
                blows = sum(n for name, n in self.counts.items() if name.startswith("blows"))
                sys.stderr.write(
                    f"{self.loop.now() - began:.0f} of {self.seconds:.0f} s: "
                    f"{self.counts['messages acknowledged']} messages, {blows} blows\033[K\r"
                )
            yield pause(0.5)

    def load(self) -> None:
        stage, ledger = self.stage, self.ledger
        self.producers = [Producer(stage, ledger, stream, self.rate) for stream in STREAMS]
        scripts = [producer.produce() for producer in self.producers]
        scripts += Chores(stage, ledger, self.max_age).scripts()
        scripts += [transact(stage, ledger), self.deal_blows(), self.take_samples()]
        ended = [stage.play(script) for script in [*scripts, self.supervise(self.loop.now())]]
        self.loop.sleep(self.seconds)
        stage.await_all("the first samples", [lambda: self.gauges.series])
        for event in EVENTS:
            stage.await_all(event, [lambda: self.counts[event]])
        # These come last, as they end the steady producers, whose memory is sampled.
        for _ in range(self.fills * (1 + int(self.seconds / SECONDS_AN_OUTAGE))):
            disk.run_outage(stage)
        stage.busy = False
        stage.await_all("the load to end", ended)

    def drain(self) -> None:
        """A delayed message that is in doubt may yet appear until it is due."""
        self.loop.sleep(max(stream.delay for stream in STREAMS))
        self.loop.within(MEMORY_SECONDS, self.ledger.is_settled, pause=0.2)
        self.ledger.close()
        if not self.loop.within(PATIENCE_SECONDS, lambda: not any(self.laggards()), pause=0.2):
            raise Failure(f"these groups do not catch up: {', '.join(self.laggards())}")

    def laggards(self) -> Iterator[str]:
        """By the pipe rule, a member is slow to commit its last message.

        The state log of mq-mqtt has a group of the same name, whose lag is the state.
        """
        for row in map(json.loads, self.stage.call("mq-group", "-s", STORE, "-j", "list")):
            if row["lag"] > row["members"] and row["group"] != row["topic"]:
                yield f"{row['group']} in {row['topic']}"

    def contents(self, store: str) -> dict[str, object]:
        call, digest = self.stage.call, hashlib.sha256()
        call("mq-tail", "-s", store, "-j", "*", listener=lambda s: digest.update(s.encode()))
        groups = map(json.loads, call("mq-group", "-s", store, "-j", "list"))
        return {
            "messages": digest.hexdigest(),
            "topics": call("mq-topic", "-s", store, "-j", "list"),
            "groups": [(row["group"], row["topic"], row["lag"]) for row in groups],
            "transactions": call("mq-txn", "-s", store, "-j", "list"),
        }

    def compare(self) -> None:
        call, primary = self.stage.call, self.contents(STORE)
        if primary["transactions"]:
            raise Failure(f"transactions are left open: {primary['transactions']}")
        if call("mq-tail", "-s", STORE, "keepsake") != [KEEPSAKE]:
            raise Failure("the topic that never expires has lost its message")
        for replica in REPLICAS:
            call(*services.replicate(STORE, replica))
            for part, value in self.contents(replica).items():
                if value != primary[part]:
                    raise Failure(f"the {part} of {replica} are {value}, not {primary[part]}")
        for store in STORE, *REPLICAS:
            if Path(store).stat().st_mode & 0o077:
                raise Failure(f"other users can read {store}")
            call("mq-check", "-s", store)
            insist_on_silence(self.stage.programs["mq-check"])

    def growth(self, with_memory: bool) -> list[str]:
        records = sum(self.counts[name] for name in RECORDS)
        ids_per_second = sum(p.rate for p in self.producers if p.stream.unique)
        ids = ids_per_second * UNIQUE_WINDOW_SECONDS
        return list(self.gauges.growth(records, ids, with_memory))

    def run(self) -> None:
        servers, gateways = services.servers(), services.gateways()
        clients = services.keepers() + services.members(self.ledger)
        try:
            self.found()
            self.raise_services(servers)
            programs = [self.stage.programs[server.name] for server in servers]
            self.stage.await_all("the servers", [lambda: all(p.last_words for p in programs)])
            self.raise_services(gateways)
            for name in MQTT_GATEWAYS:
                self.stage.call(CLIENT, "subscribe", name, name)
            self.raise_services(clients)
            self.load()
            self.drain()
            self.end_services(clients)
            self.end_services(gateways)
            self.end_services(servers)
            self.compare()
            self.ledger.close()
            insist_on_no_reports()
        finally:
            self.stage.clear()


def finished(report: Path) -> str:
    """The stacks come some seconds after the first lines, if the process lives."""
    deadline = time.monotonic() + 30
    while True:
        text = report.read_text(errors="replace")
        if "SUMMARY: " in text or time.monotonic() > deadline:
            return text
        time.sleep(0.1)


def insist_on_no_reports() -> None:
    """A sanitizer that is killed at its work leaves other remarks, of no account."""
    for path in Path().glob("sanitizer.*"):
        report = path.read_text(errors="replace")
        if re.search("ERROR: |runtime error: ", report):
            raise Failure(f"a sanitizer reports in {path}:\n{finished(path)}")
