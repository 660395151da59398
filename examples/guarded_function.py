"""A function on the server, behind policy and an approval hook. It runs with no servers."""

import asyncio

from farcall import Answer, Approval
from farcall.testing import MemoryStack

POLICY = """
tools:
  - {name: refund, host: true, effect: pay, resources: [order]}
rules:
  - {tool: refund, resource: "shop-*", decision: allow}
  - {tool: refund, resource: "shop-*", when: args.amount > 100, decision: ask, reason: A large refund.}
"""


async def ask_in_chat(approval: Approval) -> Answer:
    """Post the request where people will see it, and wait for the reply. Here the reply is scripted."""
    print("asked:", approval.message, approval.arguments)
    approved = approval.arguments["amount"] < 1000
    return Answer(approved=approved, digest=approval.digest, by="bo", reason="" if approved else "Too much.")


async def main() -> None:
    # In production, this is `Dispatcher(redis_url, approval_hook=ask_in_chat)`.
    async with MemoryStack(POLICY, approval_hook=ask_in_chat) as stack:

        @stack.dispatcher.guarded()
        async def refund(order: str, amount: int) -> str:
            """Pay back part of an order."""
            print("refunding", amount)
            return f"refunded {amount}"

        # The third repeats the second's key, so it gets the stored outcome and does not run.
        for order, amount in [("shop-1", 20), ("shop-2", 300), ("shop-2", 300), ("shop-3", 5000), ("x-4", 1)]:
            outcome = await refund(stack.session, {"order": order, "amount": amount}, key=order)
            print(order, outcome.status, outcome.reason)


if __name__ == "__main__":
    asyncio.run(main())
