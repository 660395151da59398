"""A plain loop on Anthropic's Messages API calls a tool on a device. See docs/adapters.md."""

import asyncio

from anthropic import AsyncAnthropic
from rehearsal import ANTHROPIC_MODEL, QUESTION, SESSION, rehearsal

from farcall.adapters.anthropic import MessagesTools


async def main() -> None:
    async with rehearsal() as dispatcher, AsyncAnthropic() as api:
        tools = MessagesTools(dispatcher, SESSION)
        messages = [{"role": "user", "content": QUESTION}]
        for _ in range(10):
            message = await api.messages.create(
                model=ANTHROPIC_MODEL, max_tokens=1024, messages=messages, tools=await tools.definitions()
            )
            results = await tools.results(message)
            if not results:
                print("".join(block.text for block in message.content if block.type == "text"))
                break
            messages += [{"role": "assistant", "content": message.content}, *results]


if __name__ == "__main__":
    asyncio.run(main())
