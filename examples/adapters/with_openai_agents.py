"""An agent of the OpenAI Agents SDK calls a tool on a device. See docs/adapters.md."""

import asyncio

from agents import Agent, Runner
from rehearsal import OPENAI_MODEL, QUESTION, SESSION, rehearsal

from farcall.adapters.openai_agents import farcall_tools


async def main() -> None:
    async with rehearsal() as dispatcher:
        agent = Agent(name="assistant", model=OPENAI_MODEL, tools=await farcall_tools(dispatcher, SESSION))
        print((await Runner.run(agent, QUESTION)).final_output)


if __name__ == "__main__":
    asyncio.run(main())
