"""Running the programs: side by side, under blows, and with their ends judged.

A script is a generator that yields each condition that it waits for.
"""

import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGPIPE, SIGSTOP, SIGTERM
from typing import TypeVar

from loop import Failure, Listener, Loop, Process

PATIENCE_SECONDS = 120
TIMEOUT = ("--timeout", "100s")  # a starved machine is not to look like a fault
FREEZE_SECONDS = 0.4
PRODUCERS = "mq-append", "mq-pipe", "mq-txn"
CLIENT = str(Path(__file__).resolve().with_name("client.py"))
ALARMS = re.compile("damaged|differ|missed|rebuilding")

T = TypeVar("T")
Condition = Callable[[], object]
Script = Generator[Condition, None, T]


def pause(seconds: float) -> Condition:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() >= end


def children_of(pid: int) -> list[int]:
    with suppress(FileNotFoundError, ProcessLookupError):
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return []


class Program(Process):
    """A process that knows which exit statuses the blows at it account for."""

    def __init__(
        self,
        loop: Loop,
        name: str,
        command: Sequence[str],
        listener: Listener | None = None,
        fed: bool = False,
    ) -> None:
        tied = ["setpriv", "--pdeathsig", "KILL", *command]
        super().__init__(loop, name, tied, listener, fed)
        self.produces = command[0] in PRODUCERS
        self.gateway = command[2] if command[0] == CLIENT else ""
        self.excused: set[int] = set()
        self.doomed = self.frozen = False

    def hear(self, line: str) -> None:
        super().hear(line)
        if ALARMS.search(line):
            raise Failure(f"{self.name} said: {line}")

    def terminate(self) -> None:
        self.doomed = True
        self.excused |= {0, -SIGTERM}
        self.child.send_signal(SIGTERM)

    def kill(self) -> None:
        self.doomed = True
        self.excused.add(-SIGKILL)
        self.child.send_signal(SIGKILL)

    def kill_child(self, chance: random.Random) -> None:
        """Its command, job or filter, which it may well outlive."""
        if self.status is None and (children := children_of(self.child.pid)):
            self.excused |= {-SIGPIPE, 128 + SIGKILL}
            with suppress(ProcessLookupError):
                os.kill(chance.choice(children), SIGKILL)

    def freeze(self, seconds: float) -> Script[None]:
        self.frozen = True
        self.child.send_signal(SIGSTOP)
        yield pause(seconds)
        self.child.send_signal(SIGCONT)
        self.frozen = False

    def judge(self, *statuses: int) -> None:
        if self.status not in self.excused.union(statuses):
            raise Failure(f"{self.name} ended with {self.outcome}")


class Stage:
    def __init__(self, loop: Loop, seed: int, counts: Counter[str]) -> None:
        self.loop, self.seed, self.counts = loop, seed, counts
        self.scripts: dict[Script[None], Condition] = {}
        self.programs: dict[str, Program] = {}  # the latest of each name
        self.busy = True  # the load and the blows go on
        self.disk_fills = False  # producers may be refused from now on
        loop.tickers.append(self.tick)

    def chance(self, name: str) -> random.Random:
        """Each part draws alone, so its choices do not depend on the others' pace."""
        return random.Random(f"{self.seed} {name}")

    def play(self, script: Script[None]) -> Condition:
        """Return the condition that it has ended."""
        self.scripts[script] = lambda: True
        return lambda: script not in self.scripts

    def tick(self) -> None:
        for script, condition in list(self.scripts.items()):
            if condition():
                try:
                    self.scripts[script] = next(script)
                except StopIteration:
                    del self.scripts[script]

    def await_all(self, what: str, conditions: Sequence[Condition]) -> None:
        if not self.loop.within(PATIENCE_SECONDS, lambda: all(c() for c in conditions)):
            raise Failure(f"waited {PATIENCE_SECONDS}s in vain for {what}")

    def start(
        self,
        name: str,
        command: Sequence[str],
        listener: Listener | None = None,
        fed: bool = False,
    ) -> Program:
        self.programs[name] = Program(self.loop, name, command, listener, fed)
        return self.programs[name]

    def finish(self, program: Program, *statuses: int) -> Script[None]:
        late = pause(PATIENCE_SECONDS)
        yield lambda: program.has_ended() or late()
        if not program.has_ended():
            raise Failure(f"{program.name} has not ended in {PATIENCE_SECONDS}s")
        refused = program.status == 75 and "No space left" in program.last_words
        if refused and program.produces and self.disk_fills and 75 not in program.excused:
            program.excused.add(75)
            self.counts["producers refused on a full disk"] += 1
        # MQTT cannot tell a client that the disk is full.
        if program.gateway and (program.gateway.endswith("shaky") or self.disk_fills):
            program.excused.add(69)
        program.judge(*statuses)

    def strike(self, program: Program, chance: random.Random, parent: bool = False) -> None:
        """A parent is a program whose children may be struck in its place."""
        blow = chance.choice(["kill", "kill", "term", "stop"] + ["child"] * 2 * parent)
        if program.doomed or program.frozen or program.status is not None:
            return
        if blow == "kill":
            program.kill()
        elif blow == "term":
            program.terminate()
        elif blow == "child":
            program.kill_child(chance)
        else:
            freeze = program.freeze(chance.uniform(0, FREEZE_SECONDS))
            self.scripts[freeze] = next(freeze)
        self.loop.note("blows", f"{blow} {program.name} ({program.child.pid})")
        self.counts[f"blows: {blow}"] += 1

    def endanger(self, program: Program, chance: random.Random) -> None:
        """Perhaps strike a program that will be done within a tick of the loop."""
        if chance.random() < 0.25 and self.busy:
            time.sleep(min(chance.expovariate(1 / 0.008), 0.05))
            self.strike(program, chance)

    def call(self, *command: str, listener: Listener | None = None) -> list[str]:
        """Run a command that nothing strikes, from outside any script."""
        program = self.start(command[0], [*command, *TIMEOUT], listener)
        self.await_all(" ".join(command), [program.has_ended])
        program.judge(0)
        return program.output

    def clear(self) -> None:
        for program in self.programs.values():
            program.signal(SIGKILL)
        for program in self.programs.values():
            program.child.wait()
