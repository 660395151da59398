"""Tenants' policies share half of the interpreter's time, a step at a time.

An event loop gives up the GIL many times for each call. If a thread took a long step each time, they would add up.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from time import sleep, thread_time
from typing import TypeVar

Value = TypeVar("Value")

_TURN_SECONDS, _LONGEST_REST = 0.002, 0.1
_working, _next_in_line = threading.Lock(), threading.Lock()
_turn_began: ContextVar[float | None] = ContextVar("turn_began", default=None)


def paced(work: Callable[..., Value], *arguments: object) -> Value:
    """Run work that calls `pause` between its steps. It blocks, so it is never for an event loop's thread."""
    _begin_turn()
    try:
        return work(*arguments)
    finally:
        _end_turn()


def pause() -> None:
    """Outside `paced`, it does nothing."""
    if (began := _turn_began.get()) is not None and thread_time() - began > _TURN_SECONDS:
        _end_turn()
        _begin_turn()


def _begin_turn() -> None:
    with _next_in_line:  # With one lock, the thread that released it would mostly get it back.
        _working.acquire()
    _turn_began.set(thread_time())


def _end_turn() -> None:
    sleep(min(thread_time() - (_turn_began.get() or 0), _LONGEST_REST))
    _turn_began.set(None)
    _working.release()
