"""What a process that the benchmark started has used."""

import re
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """Of all its threads, including those that have ended."""
    # This is the clock that clock_getcpuclockid(3) gives.
    return time.clock_gettime(~pid << 3 | 2)


def status_number(pid: int, field: str) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"^{field}:\s*(\d+)", status, re.M)[0])


def proportional_bytes(pid: int) -> int:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))
