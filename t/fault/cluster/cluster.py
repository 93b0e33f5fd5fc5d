"""Three members of etcd, two name servers, three nodes, and a machine for clients."""

import json
from collections.abc import Iterator
from pathlib import Path

from history import FORMAT, PLAIN, SYNCED, Entry, Violation
from loop import Failure, Loop
from machines import ROOT, Machine, Network

CHAFF = "chaff"  # a topic for mq-gc to expire, which is not checked


def store_of(node: Machine) -> str:
    return f"{ROOT}/{node.name}/store"


def endpoint(machine: Machine) -> str:
    return f"{machine.address}:7700"


class Cluster:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.network = loop, Network(loop)
        self.etcds = [Machine(loop, f"etcd{n}", 10 + n, disk=True) for n in (1, 2, 3)]
        self.names = [Machine(loop, f"names{n}", 20 + n) for n in (1, 2)]
        self.nodes = [Machine(loop, f"node{n}", 30 + n, disk=True) for n in (1, 2, 3)]
        self.clients = Machine(loop, "clients", 41)
        self.machines = [*self.etcds, *self.names, *self.nodes, self.clients]
        self.url = "cluster://" + ",".join(map(endpoint, self.names))
        members = ",".join(f"http://{endpoint(m)}" for m in self.etcds)
        self.elect = f"mq-elect --broker b --etcd {members}"
        self.configure()
        loop.tickers.append(self.watch_daemons)

    def configure(self) -> None:
        access = ROOT / "access"
        access.write_text("[anyone]\nanonymous = yes\nadmin = *\n")
        peers = ",".join(f"{m.name}=http://{m.address}:7701" for m in self.etcds)
        for m in self.etcds:
            client, peer = f"http://{endpoint(m)}", f"http://{m.address}:7701"
            m.commands["etcd"] = f"""etcd --name {m.name} --data-dir {store_of(m)}
                --listen-client-urls {client} --advertise-client-urls {client}
                --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}
                --initial-cluster {peers} --logger zap --log-level error""".split()
        for m in self.names:
            m.commands["names"] = f"mq-names -l {endpoint(m)} --access {access}".split()
        for m in self.nodes:
            m.commands["serve"] = f"""mq-serve -s {store_of(m)} -l {endpoint(m)}
                --access {access} --names {self.url} --broker b""".split()
            m.commands["elect"] = f"""{self.elect} -s {store_of(m)} --name {m.name}
                --advertise {endpoint(m)}""".split()

    def watch_daemons(self) -> None:
        for machine in self.machines:
            for daemon in machine.daemons.values():
                if not daemon.killed and daemon.has_ended():
                    daemon.killed = True
                    if not (machine.disk and machine.disk.dead):
                        raise Failure(f"{daemon.name} ended unasked: {daemon.outcome}")

    def found(self) -> None:
        self.heal()
        primary = store_of(self.await_health())
        for arguments in (
            "defaults segment-size=256k min-free=1M max-age=forever",
            f"create {SYNCED} queues=3 flush=sync",
            f"create {PLAIN} queues=3",
            f"create {CHAFF} max-age=1s",
        ):
            self.loop.run("mq-topic", "-s", primary, *arguments.split())

    def heal(self) -> None:
        self.network.mend()
        for machine in self.machines:
            machine.set_clock(0)
            machine.start()

    def ask(self, command: str) -> list[dict[str, object]]:
        process = self.loop.attempt(*self.clients.inside(*command.split(), "-j"))
        return [json.loads(line) for line in process.output]

    def roles(self, sound: bool = False) -> dict[object, object]:
        """Of the nodes that are in sync; with sound, of those without a problem."""
        rows = self.ask(f"{self.elect} --status")
        return {
            row["node"]: row["role"]
            for row in rows
            if row["in_sync"] and not (sound and row["problem"])
        }

    def primary(self) -> Machine | None:
        roles = self.roles()
        return next((m for m in self.nodes if roles.get(m.name) == "primary"), None)

    def is_healthy(self) -> bool:
        if any(Path(store_of(node), "damaged").exists() for node in self.nodes):
            return False
        if sorted(self.roles(sound=True).values()) != ["primary", "replica", "replica"]:
            return False
        for server in self.names:
            rows = self.ask(f"mq-names --list cluster://{endpoint(server)}")
            if [row["state"] for row in rows] != ["primary", "standby", "standby"]:
                return False
        return True

    def await_health(self) -> Machine:
        """Returns the primary."""
        while True:
            self.loop.until("all to be in sync and registered", self.is_healthy, 0.2)
            if primary := self.primary():
                for node in self.nodes:
                    node.sick_until = min(node.sick_until, self.loop.now())
                return primary

    def logs(self) -> dict[str, list[Entry]]:
        logs = {}
        for node in self.nodes:
            command = "mq-tail", "-s", store_of(node), "-F", FORMAT, SYNCED, PLAIN
            logs[node.name] = list(map(Entry.parse, self.loop.run(*command)))
        return logs

    def check_stores(self) -> Iterator[Violation]:
        for node in self.nodes:
            process = self.loop.attempt("mq-check", "-s", store_of(node))
            if process.status != 0 or process.output or process.last_words:
                detail = f"{node.name}: {process.outcome} {process.output[:3]}"
                yield Violation("unsound store", detail)
