"""The primary's disk: a tmpfs that another program fills now and then."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

from services import STORE
from stage import Stage

MOUNT, FILLER = Path("disk"), Path("disk/filler")
SIZE = "256m"
PRIVATE = "MQ_SOAK_PRIVATE_MOUNTS"


def enter_mount_namespace() -> bool:
    """Run this program again with mounts of its own, and return whether it has them."""
    if PRIVATE in os.environ:
        return True
    if subprocess.run(["unshare", "-m", "true"], stderr=subprocess.DEVNULL).returncode:
        return False
    os.environ[PRIVATE] = "1"
    os.execvp("unshare", ["unshare", "-m", sys.executable, *sys.argv])


def mount() -> None:
    MOUNT.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={SIZE}", "tmpfs", MOUNT], check=True)
    (MOUNT / STORE).mkdir(mode=0o700)
    Path(STORE).symlink_to(MOUNT / STORE)


def unmount(keep: bool) -> None:
    if keep:
        Path(STORE).unlink()
        shutil.copytree(MOUNT / STORE, STORE)
    subprocess.run(["umount", "-l", MOUNT], check=True)


def fill() -> None:
    with FILLER.open("ab") as filler:
        size = 0
        for step in 1 << 24, 1 << 20, 1 << 16, 1 << 12:
            try:
                while True:
                    os.posix_fallocate(filler.fileno(), size, step)
                    size += step
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise


def await_more(stage: Stage, name: str, count: int = 1) -> None:
    goal = stage.counts[name] + count
    stage.await_all(f"more {name}", [lambda: stage.counts[name] >= goal])


def run_outage(stage: Stage) -> None:
    """Only producers may be refused, and they must go on once there is room."""
    stage.loop.note("disk", "full")
    stage.disk_fills = True
    fill()
    await_more(stage, "producers refused on a full disk")
    await_more(stage, "runs of mq-gc on the primary", 2)  # the first may have begun before
    FILLER.unlink()
    stage.loop.note("disk", "has room")
    await_more(stage, "messages acknowledged", 10)
    await_more(stage, "deliveries", 10)
    stage.counts["full disks"] += 1
