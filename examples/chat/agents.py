"""An agent with a tool of its own. It also gets the tools of whichever session it runs in.

OPENAI_API_KEY=... farcall dev --agents examples.chat.agents:agent
python examples/chat/device.py "When is the shop near me open?"     # with the variables that dev printed
"""

from farcall_workers import Agent, RunContext, ServerTool

HOURS = {"Oslo": "9 to 17", "Lisbon": "10 to 20"}


def opening_hours(city: str) -> str:
    """When our shop in a city is open."""
    return HOURS.get(city, "We have no shop there.")


def instructions(run: RunContext) -> str:
    return f"You help {run.user} with our shops. Ask the device where they are; do not guess."


agent = Agent(
    "openai-chat:gpt-4o",
    instructions=instructions,
    tools=[ServerTool(opening_hours, retry_safe=True)],
    max_steps=5,
)
