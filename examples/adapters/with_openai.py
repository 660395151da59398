"""A plain loop on OpenAI's Chat Completions calls a tool on a device. See docs/adapters.md."""

import asyncio

from openai import AsyncOpenAI
from rehearsal import OPENAI_MODEL, QUESTION, SESSION, rehearsal

from farcall.adapters.openai import ChatTools


async def main() -> None:
    async with rehearsal() as dispatcher, AsyncOpenAI() as api:
        tools = ChatTools(dispatcher, SESSION)
        messages = [{"role": "user", "content": QUESTION}]
        for _ in range(10):
            completion = await api.chat.completions.create(
                model=OPENAI_MODEL, messages=messages, tools=await tools.definitions()
            )
            results = await tools.results(completion)
            if not results:
                print(completion.choices[0].message.content)
                break
            messages += [completion.choices[0].message, *results]


if __name__ == "__main__":
    asyncio.run(main())
