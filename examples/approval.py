"""A payment on the user's device waits for a second person. It runs with no servers."""

import asyncio

from farcall.testing import MemoryStack

POLICY = """
tools:
  - {name: pay, effect: pay, resources: [to]}
rules:
  - tool: pay
    resource: "*@shop.test"
    decision: ask
    reason: Send this payment?
    approver: {role: finance, other_user: true}
"""


async def main() -> None:
    # In production, this is `Dispatcher(redis_url)`, and the client connects through a gateway.
    async with MemoryStack(POLICY) as stack:
        dispatcher = stack.dispatcher
        device = await stack.client(
            {"pay": lambda arguments, call: {"paid": arguments["amount"]}}, user="ana"
        )

        call_id = await dispatcher.submit(stack.session, "pay", {"to": "till@shop.test", "amount": 40})
        [approval] = await dispatcher.approvals(stack.session)
        print(approval.message, approval.arguments)

        async def approve(by: str) -> None:
            decision = await dispatcher.decide(
                approval.id, approved=True, digest=approval.digest, by=by, roles=["finance"]
            )
            print(f"{by}: {'accepted' if decision else 'refused'} ({decision.reason})")

        await approve("ana")  # It is her own payment.
        await approve("bo")
        outcome = await dispatcher.wait(call_id)
        print(outcome.status, outcome.result)
        await approve("cy")  # The grant has been used.
        print("payments:", len(device.invocations))


if __name__ == "__main__":
    asyncio.run(main())
