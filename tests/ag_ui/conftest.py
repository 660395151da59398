import pytest

from tests.stock.rotation import Rotation
from tests.workers.conftest import make_rig, rig  # noqa: F401

POLICY = """
tools:
  - {name: camera, consent: {message: "Use the camera?", categories: [camera]}}
rules:
  - {tool: "*", decision: allow}
  - {tool: pay, decision: ask, reason: It costs money.}
  - {tool: wipe, decision: deny, reason: Never.}
"""


@pytest.fixture
async def rotation(rig):  # noqa: F811
    """Two gateways that take requests in turn, and a worker."""
    pytest.importorskip("ag_ui.core")
    await rig.stack.apply_policy(POLICY)
    rotation = await Rotation().start()
    rotation.gateways = [await rig.stack.gateway(heartbeat=0.2) for _ in range(2)]
    await rig.worker()
    yield rotation
    await rotation.stop()
