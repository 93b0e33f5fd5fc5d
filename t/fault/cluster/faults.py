"""The kinds of fault.  Cluster.heal undoes all but damage to a log."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from signal import SIGKILL, SIGSTOP, Signals

from cluster import Cluster, store_of
from machines import Machine

SKEWS = [5, 90, 3600, 3 * 86400, 400 * 86400]


@dataclass
class Scene:
    cluster: Cluster
    random: random.Random
    primary: Machine
    replica: Machine

    def say(self, text: str) -> None:
        self.cluster.loop.note("harness", text)

    def pause(self, most_seconds: float) -> None:
        self.cluster.loop.sleep(self.random.uniform(0, most_seconds))


@dataclass(frozen=True)
class Fault:
    apply: Callable[[Scene], None]
    survivable: bool = True  # writes must resume before it is healed


def strike(number: Signals, role: str, daemon: str | None, scene: Scene) -> None:
    node: Machine = getattr(scene, role)
    if daemon is None:
        node.signal(SIGSTOP)  # so that none sees another die
        node.signal(number)
    else:
        node.daemons[daemon].signal(number, alone=True)


def cut_power(*machines: Machine) -> None:
    for machine in machines:
        machine.signal(SIGSTOP)
    for machine in machines:
        machine.power_off()


def fill_disk(node: Machine, scene: Scene) -> None:
    assert node.disk
    node.disk.fill()


def kill_disk(node: Machine, scene: Scene) -> None:
    """The programs go on running."""
    assert node.disk
    node.sick_until = math.inf
    node.disk.shut_down()


def damage_log(node: Machine, scene: Scene) -> None:
    """Flip a byte that every node has long had.  Nothing here repairs it."""
    loop, store = scene.cluster.loop, Path(store_of(node))

    def flip_and_check() -> bool:
        """mq-gc may pack the byte away before the check."""
        try:
            segment = min((store / "commitlog").iterdir())
            with segment.open("r+b") as file:
                written = file.read().rstrip(b"\0")
                offset = scene.random.randrange(len(written) // 2)
                file.seek(offset)
                file.write(bytes([written[offset] ^ 0xFF]))
        except FileNotFoundError:
            return False
        scene.say(f"byte {offset} of {segment} is flipped")
        return loop.attempt("mq-check", "-s", str(store)).status == 1

    node.sick_until = math.inf
    loop.until("mq-check to find damage", flip_and_check)


def freeze_lock_holder(node: Machine, scene: Scene) -> None:
    """--forget opens the replica's file with the write lock held, in either role."""
    command = f"""strace -P replicas/nobody -e inject=openat:signal=STOP:when=1
        mq-replicate --forget nobody {store_of(node)}"""
    holder = node.spawn(f"{node.name} lock holder", command.split())
    scene.cluster.loop.until(
        "the lock holder to stop", lambda: "stopped by SIGSTOP" in holder.last_words
    )


def afflict(fault: Callable[[Machine, Scene], None], role: str, scene: Scene) -> None:
    fault(getattr(scene, role), scene)


def cut_off(scene: Scene, *groups: list[Machine], both_ways: bool = True) -> None:
    others = [machine for group in groups for machine in group]
    scene.cluster.network.cut(scene.primary, others, both_ways)


def lose_quorum(scene: Scene) -> None:
    number = scene.random.choice([SIGKILL, SIGSTOP])
    for member in scene.random.sample(scene.cluster.etcds, 2):
        member.signal(number)


def stop_names(scene: Scene) -> None:
    number = scene.random.choice([SIGKILL, SIGSTOP])
    for server in scene.cluster.names:
        server.signal(number)


def skew(sign: int, scene: Scene) -> None:
    """The primary's clock goes one way, and a replica's and the clients' the other."""
    cluster = scene.cluster
    for machine in scene.primary, scene.replica, cluster.clients, cluster.names[0]:
        seconds = scene.random.choice(SKEWS) * (sign if machine is scene.primary else -sign)
        scene.say(f"the clock of {machine.name} moves by {seconds}s")
        machine.set_clock(seconds)
    cluster.loop.sleep(2.5)


def switch_over(scene: Scene) -> None:
    cluster = scene.cluster
    command = *cluster.elect.split(), "--switch-to", scene.replica.name
    cluster.loop.run(*cluster.clients.inside(*command))


def then_kill(first: Callable[[Scene], None], scene: Scene) -> None:
    first(scene)
    strike(SIGKILL, "primary", None, scene)


def mix(count: int, scene: Scene) -> None:
    """Each meets the roles as the last has left them.  Only one is a power cut,
    as two might take the whole of a set that has shrunk."""
    names = scene.random.sample(MIXABLE, count - 1) + [scene.random.choice(LAST)]
    scene.random.shuffle(names)
    for name in names:
        scene.say(f"{name}, of {scene.primary.name} and {scene.replica.name}")
        FAULTS[name].apply(scene)
        scene.pause(4)
        if name != "etcd-quorum" and scene.cluster.primary() is scene.replica:
            scene.primary, scene.replica = scene.replica, scene.primary


FAULTS: dict[str, Fault] = {
    f"{verb}-{role}{'-' + daemon if daemon else ''}": Fault(
        partial(strike, number, role, daemon)
    )
    for verb, number in (("kill", SIGKILL), ("freeze", SIGSTOP))
    for role in ("primary", "replica")
    for daemon in (None, "serve", "elect")
}
FAULTS |= {
    "cut-etcd": Fault(lambda s: cut_off(s, s.cluster.etcds)),
    "cut-replicas": Fault(lambda s: cut_off(s, s.cluster.nodes)),
    "cut-clients": Fault(lambda s: cut_off(s, [s.cluster.clients]), survivable=False),
    "cut-all-but-clients": Fault(
        lambda s: cut_off(s, s.cluster.etcds, s.cluster.names, s.cluster.nodes)
    ),
    "cut-outgoing": Fault(lambda s: cut_off(s, s.cluster.machines, both_ways=False)),
    "etcd-quorum": Fault(lose_quorum),
    "names-down": Fault(stop_names),
}
MIXABLE = list(FAULTS)
FAULTS |= {
    "power-primary": Fault(lambda s: cut_power(s.primary)),
    "power-replica": Fault(lambda s: cut_power(s.replica)),
}
LAST = ["power-primary", "power-replica", "kill-primary", "cut-all-but-clients"]
FAULTS |= {
    "power-two": Fault(lambda s: cut_power(s.primary, s.replica), survivable=False),
    "power-all": Fault(
        lambda s: cut_power(*s.cluster.nodes, *s.cluster.etcds, *s.cluster.names),
        survivable=False,
    ),
    "switchover": Fault(switch_over),
    "names-down+kill": Fault(partial(then_kill, stop_names)),
    "etcd-quorum+kill": Fault(partial(then_kill, lose_quorum), survivable=False),
    "clock-ahead+kill": Fault(partial(then_kill, partial(skew, 1))),
    "clock-behind+kill": Fault(partial(then_kill, partial(skew, -1))),
    "two-faults": Fault(partial(mix, 2), survivable=False),
    "three-faults": Fault(partial(mix, 3), survivable=False),
}
FAULTS |= {
    f"{name}-{role}": Fault(partial(afflict, fault, role))
    for name, fault in (
        ("full", fill_disk),
        ("dead-disk", kill_disk),
        ("damaged", damage_log),
        ("frozen-lock", freeze_lock_holder),
    )
    for role in ("primary", "replica")
}
