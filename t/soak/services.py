"""The programs that run throughout: servers, replicas, groups and the indexer."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ledger import ATTEMPTS, WITNESS, Ledger, Reader
from loop import Failure, Listener, Loop
from stage import CLIENT, TIMEOUT, Program, Script, Stage

STORE, REPLICAS = "store", ("replica", "shaky-replica")
SERVER, SHAKY_SERVER = "unix:server.socket", "unix:shaky.socket"
WORKER = str(Path(__file__).resolve().with_name("worker"))
RETRIES = "--attempts", str(ATTEMPTS), "--lease", "2s", "--backoff", "20ms"
SEEN = r"{topic} {queue} {offset} {id} {time} {key} {header.mq-attempts} {body}\n"

READERS = [
    Reader(WITNESS, "events", ordered=True, once=True),
    Reader(WITNESS, "jobs", ordered=True, once=True),
    Reader("stage", "events", ordered=True, once=True),
    Reader("rule", "events", ordered=True),
    Reader("command", "events", ordered=True),
    Reader("mirror", "events", ordered=True),
    Reader("coprocess", "events", leases=True),
    Reader("window", "events", leases=True),
    Reader("http", "events", leases=True),
    Reader("stomp", "events", leases=True),
    Reader("mqtt", "events", ordered=True),
    Reader("mqtt-shaky", "events", ordered=True),
    Reader("parallel", "jobs", leases=True),
    Reader("ordered", "jobs", ordered=True, leases=True),
]
MQTT_GATEWAYS = "mqtt", "mqtt-shaky"  # each has one session, of the same name


@dataclass
class Service:
    name: str
    command: Sequence[str]
    steady: bool = False  # it is never struck, so that a leak can show
    parent: bool = False
    listener: Listener | None = None
    wanted: bool = True

    def keep_running(self, stage: Stage) -> Script[None]:
        while self.wanted:
            program = stage.start(self.name, self.command, self.listener)
            yield lambda: program.doomed or program.has_ended() or not self.wanted
            if not self.wanted and not program.doomed:
                program.terminate()
            yield from stage.finish(program, 69, 75)
            if program.status in (69, 75):
                if not self.was_cut_off(program):
                    program.judge()
                stage.counts["members cut off or fenced"] += 1

    def was_cut_off(self, program: Program) -> bool:
        """Its server being away, mq-work gives up, and others may lose their queues."""
        if SHAKY_SERVER not in self.command:
            return False
        if program.status == 69:
            return self.command[0] == "mq-work"
        return "taken" in program.last_words


def servers() -> list[Service]:
    def serve(url: str) -> list[str]:
        return ["mq-serve", "-s", STORE, "-l", url, *TIMEOUT]

    return [
        Service("serve", serve(SERVER), steady=True),
        Service("serve-shaky", serve(SHAKY_SERVER)),
    ]


def gateways() -> list[Service]:
    """The shaky ones of HTTP and STOMP reach the store through mq-serve."""

    def gateway(name: str, store: str, *options: str) -> Service:
        command = [f"mq-{name.partition('-')[0]}", "-s", store, "-l", f"unix:{name}.socket"]
        return Service(name, [*command, *options, *TIMEOUT], steady="shaky" not in name)

    return [
        gateway("http", STORE),
        gateway("http-shaky", SERVER),
        gateway("stomp", STORE, *RETRIES),
        gateway("stomp-shaky", SERVER, *RETRIES),
        *(gateway(name, STORE, "--name", name) for name in MQTT_GATEWAYS),
    ]


def replicate(source: str, replica: str) -> list[str]:
    primary = os.path.abspath(STORE)
    return ["mq-replicate", "--name", replica, "--primary", primary, source, replica]


def keepers() -> list[Service]:
    index = ["mq-index", "-f", *TIMEOUT, "-s"]
    return [
        Service("replicate", [*replicate(STORE, REPLICAS[0]), "-f", *TIMEOUT], steady=True),
        Service("replicate-shaky", [*replicate(SHAKY_SERVER, REPLICAS[1]), "-f", *TIMEOUT]),
        Service("index", [*index, STORE], steady=True),
        Service("index-shaky", [*index, STORE]),
        Service("index-replica", [*index, REPLICAS[1]]),
    ]


def tail(group: str, store: str) -> list[str]:
    return ["mq-tail", "-f", "-g", group, "-s", store, *TIMEOUT]


def by_rule(group: str, store: str) -> list[str]:
    """The shell leaves mq-tail in its place, with the worker as its child."""
    script = f'exec "$@" > >(exec "$0" lines {group})'
    return ["bash", "-c", script, WORKER, *tail(group, store), "events"]


def by_command(group: str, store: str) -> list[str]:
    return [*tail(group, store), "events", "--", WORKER, "lines", group]


def by_pipe(group: str, store: str) -> list[str]:
    options = ["-f", "-g", group, "-s", store, "-K", "2", *TIMEOUT]
    return ["mq-pipe", *options, "events", "staged", "--", "sed", "s/$/ staged/"]


def by_work(group: str, store: str) -> list[str]:
    manner = {
        "coprocess": ["--coprocess", "-j", "events", "--", WORKER, "coprocess"],
        "window": ["--coprocess", "--window", "64", "-j", "events", "--", WORKER, "window"],
        "parallel": ["-P", "3", "jobs", "--", WORKER, "job"],
        "ordered": ["-P", "2", "--ordered", "jobs", "--", WORKER, "job"],
    }[group]
    return ["mq-work", "-f", "-g", group, "-s", store, *RETRIES, *manner, group]


def members(ledger: Ledger) -> list[Service]:
    """Those named for their group alone are the steady ones."""
    # Its reader is our event loop, which is trusted only as time passes.
    witness = [*tail(WITNESS, STORE), "--settle", "50ms", "-F", SEEN]
    witness += ["events", "jobs", "staged", "keepsake", "*.dead"]
    services = [Service(WITNESS, witness, steady=True, listener=lambda s: observe(ledger, s))]
    for group, form, steady_store, stores in [
        ("rule", by_rule, SERVER, [STORE, SHAKY_SERVER]),
        ("command", by_command, STORE, [STORE, SERVER]),
        ("mirror", by_rule, None, [REPLICAS[1]]),
        ("stage", by_pipe, STORE, [STORE, SHAKY_SERVER]),
        ("coprocess", by_work, STORE, [STORE, SERVER]),
        ("window", by_work, STORE, [SERVER]),
        ("parallel", by_work, SERVER, [STORE]),
        ("ordered", by_work, STORE, [STORE, SHAKY_SERVER]),
    ]:
        if steady_store:
            services.append(Service(group, form(group, steady_store), steady=True))
        for number, store in enumerate(stores, 1):
            services.append(Service(f"{group}-{number}", form(group, store), parent=True))
    for gateway in gateways():
        group = gateway.name if gateway.name in MQTT_GATEWAYS else gateway.name.partition("-")[0]
        services.append(Service(f"client-{gateway.name}", [CLIENT, "consume", gateway.name, group]))
    return services


def observe(ledger: Ledger, line: str) -> None:
    """Take a line of the witness, which shows what the store holds."""
    topic, queue, offset, its_id, stored, key, attempts, body = line.split(" ", 7)
    ledger.advance(topic, queue, int(offset))
    if topic == "keepsake":
        return
    if topic == "staged":
        if not body.endswith(" staged"):
            raise Failure(f"mq-pipe stored what its filter did not print: {body!r}")
        ledger.deliver("stage", ledger.recognize("stage", body.removesuffix(" staged")))
        return
    message = ledger.recognize(WITNESS, body)
    if key != (message.key.name if message.key else ""):
        raise Failure(f"{message} has the key {key!r} in {topic}")
    if topic.endswith(".dead"):
        ledger.bury(topic.removesuffix(".dead"), int(attempts), message)
        return
    if topic != message.topic:
        raise Failure(f"{message} is in {topic}")
    # The store's times are cut to the microsecond.
    if datetime.fromisoformat(stored).timestamp() + 1e-5 < message.due:
        raise Failure(f"{message} joined its queue early, at {stored}")
    ledger.deliver(WITNESS, message)
    ledger.identify(message, its_id)


def hear_workers(loop: Loop, ledger: Ledger) -> None:
    def hear(line: str) -> None:
        group, attempt, answer, body = line.split(" ", 3)
        if answer == "early":
            raise Failure(f"{group} got a message before it had answered the last")
        ledger.attempt(group, int(attempt), answer == "ok", body)

    os.mkfifo("reports")
    loop.listen(open("reports", "r+b", buffering=0), hear)
