import sys

import pytest

from tests.harness import Process

PRINTED = {
    "approval": """\
Send this payment? {'to': 'till@shop.test', 'amount': 40}
ana: refused (wrong_approver)
bo: accepted (recorded)
succeeded {'paid': 40}
cy: refused (grant_spent)
payments: 1
""",
    "guarded_function": """\
refunding 20
shop-1 succeeded ok
asked: A large refund. {'order': 'shop-2', 'amount': 300}
refunding 300
shop-2 succeeded ok
shop-2 succeeded ok
asked: A large refund. {'order': 'shop-3', 'amount': 5000}
shop-3 declined approval_declined
x-4 denied no_rule
""",
}


@pytest.mark.parametrize("name", PRINTED)
async def test_the_example_tells_its_story(name, tmp_path):
    example = Process([sys.executable, "-P", f"examples/{name}.py"], tmp_path / "log")
    try:
        assert (await example.wait(), example.output) == (0, PRINTED[name])
    finally:
        example.kill()
