"""Samples of memory, descriptors and disk, and the rule by which they are flat."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median_low


SAMPLES = 300
JUDGED_SECONDS = 240  # a third of this outlasts every retention in the store
PARTS = {
    "log kB": "commitlog",
    "queues kB": "queues",
    "index kB": "index",
    "state kB": "state",
    "ids kB": "state/unique",
    "run kB": "run",
}


@dataclass(frozen=True)
class Allowance:
    share: float
    slack: int


ALLOWANCES = {
    "anon kB": Allowance(0.05, 1024),
    "mapped kB": Allowance(0.05, 1024),
    "mappings": Allowance(0, 4),
    "descriptors": Allowance(0, 2),
    **dict.fromkeys(PARTS, Allowance(0.15, 64)),
    "files": Allowance(0.15, 4),
}
MEMORY = "anon kB", "mapped kB", "mappings"
CREEP_KB = 128
RECORD_KB = 0.5
ID_KB = 0.1
RULE = """\
Each pair is the median of the middle third of the run, and of the last third.
To be flat, the second must be within the first and an allowance:
  anon, mapped  5% + 1024 kB, since buffers keep the size of the largest batch;
                and anon must not rise in every one of the last six ninths, by
                over 128 kB in all
  mappings      4
  descriptors   2
  files         15% + 4
  a store part  15% + 64 kB
  log, state    also 0.5 kB for each transaction decided and remote producer
                killed in a third, which a store remembers for days
  ids           also 0.1 kB for each id in the window, as their table may double"""


def of_process(pid: int) -> dict[str, int]:
    proc = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    return {
        "anon kB": int(status["RssAnon"].split()[0]),
        "mapped kB": int(status["VmSize"].split()[0]),
        "mappings": (proc / "maps").read_bytes().count(b"\n"),
        "descriptors": len(os.listdir(proc / "fd")),
    }


def blocks_of_files(directory: str) -> Iterator[int]:
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                yield os.lstat(os.path.join(parent, name)).st_blocks


def of_store(store: str) -> dict[str, int]:
    sizes = {part: sum(blocks_of_files(f"{store}/{d}")) // 2 for part, d in PARTS.items()}
    sizes["state kB"] -= sizes["ids kB"]
    return sizes | {"files": sum(1 for _ in blocks_of_files(store))}


def creep(values: list[int]) -> list[int]:
    """A leak raises every ninth, where a buffer that grows makes a step or two."""
    if len(values) < 9:
        return []
    bounds = [len(values) * n // 9 for n in range(2, 10)]
    ninths = [median_low(values[a:b]) for a, b in pairwise(bounds)]
    rises = all(a < b for a, b in pairwise(ninths))
    return ninths if rises and ninths[-1] - ninths[0] > CREEP_KB else []


class Gauges:
    def __init__(self, stores: list[str], file: Path) -> None:
        self.stores = stores
        self.pids: dict[str, int] = {}
        self.series: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self.file = file.open("w", buffering=1)

    def sample(self, now: float) -> None:
        readings = {store: of_store(store) for store in self.stores}
        for name, pid in list(self.pids.items()):
            try:
                readings[name] = of_process(pid)
            except (FileNotFoundError, ProcessLookupError, PermissionError, KeyError):
                del self.pids[name]
                self.series.pop(name, None)
        for name, values in readings.items():
            print(f"{now:.0f}", name, *values.values(), sep="\t", file=self.file)
            for gauge, value in values.items():
                self.series[name][gauge].append(value)

    def thirds(self, name: str) -> dict[str, tuple[int, int]]:
        def pair(values: list[int]) -> tuple[int, int]:
            third = max(len(values) // 3, 1)
            last = values[-third:]
            return median_low(values[-2 * third : -third] or last), median_low(last)

        return {gauge: pair(values) for gauge, values in self.series[name].items()}

    def growth(self, records: int, ids: float, with_memory: bool) -> Iterator[str]:
        """Of the records that a store remembers, a third fall between the medians."""
        kept = records / 3 * RECORD_KB
        by_design = {"log kB": kept, "state kB": kept, "ids kB": ids * ID_KB}
        for name, series in self.series.items():
            for gauge, (middle, last) in self.thirds(name).items():
                allowance = ALLOWANCES[gauge]
                slack = allowance.slack + by_design.get(gauge, 0)
                limit = middle * (1 + allowance.share) + slack
                if last > limit and (with_memory or gauge not in MEMORY):
                    yield f"{name}: {gauge} grew from {middle} to {last}"
            if with_memory and (steps := creep(series.get("anon kB", []))):
                yield f"{name}: anon kB keeps rising: {steps}"

    def tables(self) -> Iterator[str]:
        for names in list(self.pids), self.stores:
            rows = [["", *self.series[names[0]]]]
            rows += [[n, *(f"{a} {b}" for a, b in self.thirds(n).values())] for n in names]
            first, *widths = (max(map(len, column)) for column in zip(*rows))
            for name, *cells in rows:
                yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
            yield ""
