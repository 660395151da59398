import asyncio
from unittest.mock import Mock

from farcall_gateway.connection.outbox import Flusher


def test_a_timer_that_its_loop_never_fired_holds_up_nothing_on_the_next_loop():
    flusher, closed = Flusher(), asyncio.new_event_loop()
    flusher.schedule(Mock(), closed, 0)
    closed.close()

    async def flush_another():
        flushed = asyncio.Event()
        flusher.schedule(Mock(flush=flushed.set), asyncio.get_running_loop(), 0)
        return await asyncio.wait_for(flushed.wait(), 10)

    assert asyncio.run(flush_another())
