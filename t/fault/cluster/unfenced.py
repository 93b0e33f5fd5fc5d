"""Builds with a protection taken out, which the checker has to catch."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]


@dataclass(frozen=True)
class Patch:
    rule: str  # the one that it breaks
    edits: list[tuple[str, str, str]]  # a file, its text, and what replaces that


PATCHES = {
    # The primary acknowledges without waiting for its in-sync set.
    "writers": Patch(
        "lost",
        [
            (
                "lib/broker/produce/quorum.c",
                "if (!quorum.awaits_member && quorum.count >= durability.replicas)",
                "if (true)",
            )
        ],
    ),
    # Readers are woken by, and shown, what lies beyond the high watermark.
    "readers": Patch(
        "vanished",
        [
            ("lib/broker/consume/consumer_refresh.c", "if (watermark <= tail.last_position)", "if (false)"),
            (
                "lib/store/replica/high_watermark.c",
                "\tcompute_watermarks(store, &high_watermark, &durable);",
                "\tcompute_watermarks(store, &high_watermark, &durable);\n\twake_readers(control, false);",
            ),
        ],
    ),
}


def build(patch: Patch, original: Path, copy: Path) -> Path:
    """Patch a copy of the source, and return its build.  The objects of the
    original build are copied too, so that little is compiled."""
    for name in "lib", "cmd":
        shutil.copytree(SOURCE / name, copy / name)
    shutil.copy2(SOURCE / "Makefile", copy)
    shutil.copytree(original / "obj", copy / "build/obj")
    for name, old, new in patch.edits:
        text = (copy / name).read_text()
        if text.count(old) != 1:
            raise SystemExit(f"{name} no longer has just one {old!r}")
        (copy / name).write_text(text.replace(old, new))
    subprocess.run(["make", "-s", "-C", copy, "BUILD=build", "all"], check=True)
    return copy / "build"
