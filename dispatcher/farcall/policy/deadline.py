"""The time that deciding one call may take. A call's arguments choose how much work its rules are."""

from collections.abc import Callable

from farcall.policy.pace import pause


class Deadline:
    """It is checked between steps, none of which is more than one pass over the call."""

    __slots__ = ("_clock", "_ends", "brief", "most_work", "passed")

    def __init__(
        self, clock: Callable[[], float], seconds: float, *, brief: bool = False, most_work: float = 0
    ) -> None:
        self._clock = clock
        self._ends = clock() + seconds
        self.brief = brief
        """Whether this is only a first try, which should give up before a long step."""
        self.most_work = most_work
        """Of one step of a condition, as `cost.py` counts it. 0 for no limit."""
        self.passed = False

    def allows(self, work: float) -> bool:
        """A step that is refused counts as one that took too long."""
        self.passed = self.passed or work > self.most_work
        return not self.passed

    def has_passed(self) -> bool:
        pause()
        if self._clock() > self._ends:
            self.passed = True
        return self.passed
