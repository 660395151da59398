"""A scene prepares, which is not timed, and returns its play. The play goes on until it ends, or the trial does."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from benchmarks.fairness.session import Session

Play = Callable[[], Awaitable[Any]]
Prepare = Callable[[Session], Awaitable[Play]]


class Scene(NamedTuple):
    prepare: Prepare
    spare_gateway: bool = False
    worker: bool = False
    webhooks: bool = False
    agent: bool = False
    quiet_scripts: bool = False
    """Whether the quiet session runs scripts, in place of calls."""


SCENES: dict[str, Scene] = {}
ECHO = {"name": "echo", "retry_safe": True}
MARGIN = 1024
"""Bytes, and values, by which the largest values stay under their limits."""


def scene(name: str, **needs: bool) -> Callable[[Prepare], Prepare]:
    def register(prepare: Prepare) -> Prepare:
        SCENES[name] = Scene(prepare, **needs)
        return prepare

    return register
