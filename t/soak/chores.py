"""The short programs that are run again and again: gc, checks and lookups."""

import json
import random
import re
import time
from collections.abc import Callable
from functools import partial

from ledger import Ledger, Message
from loop import Failure
from services import REPLICAS, SERVER, STORE
from stage import TIMEOUT, Program, Script, Stage, pause

Chore = Callable[[random.Random], Script[None]]
FOUND = ("-F", r"{id} {body}\n")


class Chores:
    def __init__(self, stage: Stage, ledger: Ledger, max_age: float) -> None:
        self.stage, self.ledger, self.max_age = stage, ledger, max_age

    def scripts(self) -> list[Script[None]]:
        scripts = [self.repeat("query", 0.5, self.look_up)]
        for store in STORE, *REPLICAS:
            scripts += [
                self.repeat(f"gc {store}", 2, partial(self.collect, store)),
                self.repeat(f"check {store}", 10, partial(self.check, store)),
            ]
        return scripts

    def repeat(self, name: str, seconds: float, chore: Chore) -> Script[None]:
        chance = self.stage.chance(name)
        while self.stage.busy:
            yield from chore(chance)
            rested = pause(chance.uniform(0, 2 * seconds))
            yield lambda: rested() or not self.stage.busy

    def run(
        self, name: str, command: list[str], chance: random.Random, *statuses: int
    ) -> Script[Program]:
        program = self.stage.start(name, [*command, *TIMEOUT])
        self.stage.endanger(program, chance)
        yield from self.stage.finish(program, *statuses)
        return program

    def collect(self, store: str, chance: random.Random) -> Script[None]:
        command = ["mq-gc", "-s", store, "-vj", "--pack-after", f"{self.max_age / 2:.3f}"]
        program = yield from self.run(f"gc {store}", command, chance, 0)
        counts = self.stage.counts
        counts["runs of mq-gc"] += program.status == 0
        if store == STORE:
            counts["runs of mq-gc on the primary"] += program.status == 0
            counts["messages expired"] += sum(json.loads(s)["expired"] for s in program.output)
            if packed := re.search(r"packed (\d+)", program.last_words):
                counts["segments packed"] += int(packed[1])

    def check(self, store: str, chance: random.Random) -> Script[None]:
        program = yield from self.run(f"check {store}", ["mq-check", "-s", store], chance, 0)
        insist_on_silence(program)
        self.stage.counts["runs of mq-check"] += program.status == 0

    def pick(self, chance: random.Random) -> Message | None:
        """A stored message with a key, of any age up to a little past expiry."""
        horizon = time.time() - chance.uniform(0, 1.2 * self.max_age)
        found = None
        for message in reversed(self.ledger.remembered):
            if found and message.sent < horizon:
                break
            if message.key and self.ledger.is_stored(message):
                found = message
        return found

    def look_up(self, chance: random.Random) -> Script[None]:
        ledger, sought = self.ledger, self.pick(chance)
        if not sought or not sought.key:
            return
        if chance.random() < 0.3:
            question, possible = ["-i", sought.id], [sought.number]
        else:
            question, possible = ["-k", sought.key.name, sought.topic], sought.key.numbers
        known = [ledger.messages[n] for n in possible if n in ledger.messages]
        stored = list(filter(ledger.is_stored, known))
        command = ["mq-query", "-s", chance.choice([STORE, SERVER]), *FOUND, *question]
        program = yield from self.run("query", command, chance, 0, 1)
        if program.doomed:
            return

        asked, found = f"mq-query {' '.join(question)}", []
        for line in program.output:
            its_id, body = line.split(" ", 1)
            message = ledger.recognize(asked, body)
            ledger.identify(message, its_id)
            found.append(message.number)
        if found != [n for n in possible if n in found] or program.status != (not found):
            raise Failure(f"{asked} found {found} of {possible}, with {program.outcome}")
        for message in stored:
            if message.number not in found and time.time() < message.due + self.max_age:
                raise Failure(f"{asked} did not find {message}")
        self.stage.counts["lookups"] += 1
        self.stage.counts["messages found by them"] += len(found)


def insist_on_silence(program: Program) -> None:
    if said := program.last_words or program.output:
        raise Failure(f"{program.name} said: {said}")
