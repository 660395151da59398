"""One module for each part of the surface. Its `facts()` yields the lines of the snapshot of that name."""

import os
from collections.abc import Iterable
from importlib import import_module

from tests.surface.readers import stand_ins

READERS = (
    "python",
    "commands",
    "settings",
    "routes",
    "frames",
    "protocols",
    "codes",
    "events",
    "telemetry",
    "policy",
    "npm",
    "distribution",
)


def read(parts: Iterable[str]) -> dict[str, set[str]]:
    """It changes the environment and the imports of this process, so tests run it in another."""
    for name in [name for name in os.environ if name.startswith("FARCALL_")]:
        del os.environ[name]
    stand_ins.install()
    return {part: set(import_module(f"{__name__}.{part}").facts()) for part in parts}
