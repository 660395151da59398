"""Each framework, used as its users would. A loop has `run()`, and `pause()` with `resume(saved)`.

`pause` stops after the model's first response and before its calls. `resume` goes on from there, as a new
process would, and may be repeated.
"""

import json

import pytest


class PydanticAI:
    needs = ("pydantic_ai", "openai")

    def __init__(self, dispatcher, session, api):
        from pydantic_ai import Agent

        from farcall.adapters.pydantic_ai import FarcallToolset

        self.session = session
        self.agent = Agent(
            "openai-chat:scripted", toolsets=[FarcallToolset(dispatcher, lambda ctx: ctx.deps)]
        )

    async def run(self):
        await self.agent.run("Go", deps=self.session)

    async def pause(self):
        async with self.agent.iter("Go", deps=self.session) as run:
            async for node in run:
                if self.agent.is_call_tools_node(node):
                    return run.all_messages_json()
        raise AssertionError("The model never answered.")

    async def resume(self, saved):
        from pydantic_ai import ModelMessagesTypeAdapter

        await self.agent.run(message_history=ModelMessagesTypeAdapter.validate_json(saved), deps=self.session)


class LangChain:
    needs = ("langchain", "langchain_openai", "langchain_anthropic")

    def __init__(self, dispatcher, session, api, tools=()):
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver

        from farcall.adapters.langchain import FarcallMiddleware

        middleware = FarcallMiddleware(dispatcher, lambda runtime: runtime.context["session"])
        self.agent = create_agent(
            f"{api}:scripted", tools, middleware=[middleware], checkpointer=InMemorySaver()
        )
        self.context = {"session": session}
        self.config = {"configurable": {"thread_id": "t"}}

    async def run(self, **options):
        await self.agent.ainvoke({"messages": [("user", "Go")]}, self.config, context=self.context, **options)

    async def pause(self):
        await self.run(interrupt_before=["tools"])
        return (await self.agent.aget_state(self.config)).config

    async def resume(self, saved):
        await self.agent.ainvoke(None, saved, context=self.context)


class OpenAIAgents:
    needs = ("agents",)

    def __init__(self, dispatcher, session, api, own=()):
        from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, RunConfig
        from openai import AsyncOpenAI

        from farcall.adapters.openai_agents import farcall_tools, images_as_user_messages

        loop, self.pausing = self, False

        class DeviceAgent(Agent):
            async def get_all_tools(self, run_context):
                tools = await farcall_tools(dispatcher, session, own=await super().get_all_tools(run_context))
                for tool in tools:
                    tool.needs_approval = loop.pausing
                return tools

        model = OpenAIChatCompletionsModel if api == "chat" else OpenAIResponsesModel
        self.agent = DeviceAgent(name="agent", model=model("scripted", AsyncOpenAI()), tools=list(own))
        moves = images_as_user_messages if api == "chat" else None
        self.config = RunConfig(tracing_disabled=True, call_model_input_filter=moves)

    async def run(self, input="Go"):
        from agents import Runner

        return await Runner.run(self.agent, input, run_config=self.config)

    async def pause(self):
        self.pausing = True
        return (await self.run()).to_state().to_string()

    async def resume(self, saved):
        from agents import RunState

        state = await RunState.from_string(self.agent, saved)
        for each in state.get_interruptions():
            state.approve(each)
        await self.run(state)


class Plain:
    needs = ("openai", "anthropic")

    def __init__(self, dispatcher, session, api, **options):
        from anthropic import AsyncAnthropic
        from openai import AsyncOpenAI

        from farcall.adapters.anthropic import MessagesTools
        from farcall.adapters.openai import ChatTools, ResponsesTools

        self.api = api
        self.client = AsyncAnthropic() if api == "messages" else AsyncOpenAI()
        kind = {"chat": ChatTools, "responses": ResponsesTools, "messages": MessagesTools}[api]
        self.tools = kind(dispatcher, session, **options)

    async def ask(self, history=()):
        history = [{"role": "user", "content": "Go"}, *history]
        common = {"model": "scripted", "tools": await self.tools.definitions()}
        if self.api == "chat":
            return await self.client.chat.completions.create(messages=history, **common)
        if self.api == "responses":
            return await self.client.responses.create(input=history, **common)
        return await self.client.messages.create(messages=history, max_tokens=100, **common)

    async def go_on(self, response):
        history = []
        while results := await self.tools.results(response):
            saved = response if isinstance(response, dict) else response.to_dict()
            if self.api == "chat":
                history += [saved["choices"][0]["message"], *results]
            elif self.api == "responses":
                history += [*saved["output"], *results]
            else:
                history += [{"role": "assistant", "content": saved["content"]}, *results]
            response = await self.ask(history)

    async def run(self):
        await self.go_on(await self.ask())

    async def pause(self):
        return (await self.ask()).to_json()

    async def resume(self, saved):
        await self.go_on(json.loads(saved))


LOOPS = {
    "pydantic-ai": (PydanticAI, "chat"),
    "langchain-openai": (LangChain, "openai"),
    "langchain-anthropic": (LangChain, "anthropic"),
    "agents-responses": (OpenAIAgents, "responses"),
    "agents-chat": (OpenAIAgents, "chat"),
    "plain-chat": (Plain, "chat"),
    "plain-responses": (Plain, "responses"),
    "plain-messages": (Plain, "messages"),
}


def make(name, dispatcher, session, **options):
    kind, api = LOOPS[name]
    for module in kind.needs:
        pytest.importorskip(module)
    return kind(dispatcher, session, api, **options)
