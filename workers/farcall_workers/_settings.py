"""A worker's settings, on top of the dispatcher's."""

from pydantic import Field

from farcall import Settings


class WorkerSettings(Settings):
    """From arguments or `FARCALL_*` variables. Durations are in seconds."""

    queue_url: str | None = Field(default=None, repr=False)
    """The Redis of arq's queue, which cannot be a cluster. Unset, it is `redis_url`. It needs no persistence."""
    worker_slots: int = Field(default=100, gt=0)
    """How many runs this worker advances at once. A parked run takes none."""
    script_slots: int = Field(default=4, ge=0)
    """How many sandboxes it runs at once. A paused script takes none. With 0, it runs no scripts."""
    worker_grace: float = Field(default=5, ge=0)
    """How long a stopping worker goes on with its runs before it hands them to the others."""
