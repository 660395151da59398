"""Short chaos runs pass, and the same checker catches broken builds."""

import pytest

from chaos.deployments import Redis
from chaos.faults import BACK_ENDS, DEVICES, GATEWAYS, timed
from chaos.mutants import MUTANTS
from chaos.redis_faults import LOSSES, ON_REDIS, restart_redis
from chaos.run import run
from chaos.world import Cast

pytestmark = pytest.mark.slow

SMALLEST = {"gateways": 1, "callers": 1, "devices": 1, "workers": 0, "sessions": 2}


@pytest.mark.timeout(600)
async def test_the_promises_hold_through_faults(tmp_path, program):
    program("redis-server")
    # With only a few runs, one killed device could take their success under 80%.
    cast = Cast(rate=150, chats=0.03, workers=1, sessions=2, redis=Redis.DURABLE)
    lanes = [[*GATEWAYS, *timed(restart_redis)], DEVICES, BACK_ENDS]

    report = await run(tmp_path, cast, lanes, seed=1, calls=1500, faults=15, seconds=300)

    assert (report.violations, report.excused) == ([], {})
    assert len(report.exercised) == 10 and all(report.exercised.values())
    for lane in lanes:
        assert report.faults.keys() & {each.name for each in lane}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("redis", [Redis.STOCK, Redis.SENTINEL, Redis.CLUSTER])
async def test_the_promises_hold_when_redis_loses_writes(tmp_path, program, redis):
    program("redis-server")
    cast = Cast(rate=100, gateways=1, callers=1, devices=2, workers=1, sessions=2, redis=redis)
    losses = [each for each in LOSSES if each in ON_REDIS[redis]]

    report = await run(tmp_path, cast, [losses], seed=1, calls=0, faults=0, seconds=300, needed=losses)

    assert report.violations == []
    assert report.excused["starts with no event"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", MUTANTS)
async def test_the_checker_catches_a_broken_build(tmp_path, program, name):
    program("redis-server")
    mutant = MUTANTS[name]
    cast = Cast(**SMALLEST, rate=200, redis=Redis.STOCK if mutant.needs_a_loss else Redis.BARE, mutant=name)
    lanes = [LOSSES[:1]] if mutant.needs_a_loss else []

    report = await run(tmp_path, cast, lanes, seed=1, calls=20_000, faults=0, seconds=120)

    assert mutant.rule in {each.rule for each in report.violations}


def test_each_promise_has_a_broken_build():
    assert {each.promise for each in MUTANTS.values()} >= {1, 2, 3, 4, 5}
