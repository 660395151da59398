"""A short chaos run passes, and the same checker catches broken builds."""

import pytest

from chaos.faults import AGENTS, DEVICES, MIDDLE
from chaos.run import run
from chaos.world import Cast


@pytest.mark.timeout(600)
async def test_the_promises_hold_through_faults(tmp_path, program):
    program("redis-server")
    cast = Cast(rate=150, workers=1, sessions=4)

    report = await run(tmp_path, cast, seed=1, calls=2000, faults=20, seconds=300)

    assert report.violations == []
    for lane in (MIDDLE, DEVICES, AGENTS):
        assert report.faults.keys() & {each.name for each in lane}


@pytest.mark.parametrize(
    ("mutant", "rule"), [("no-claim-check", "double start"), ("unspent-grants", "grant not spent")]
)
async def test_the_checker_catches_a_broken_build(tmp_path, program, mutant, rule):
    program("redis-server")
    cast = Cast(gateways=1, callers=1, devices=1, workers=0, rate=300, durable=False, mutant=mutant)

    report = await run(tmp_path, cast, seed=1, calls=300, faults=0, seconds=60)

    assert rule in {each.rule for each in report.violations}
