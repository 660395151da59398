"""`extras_story.py`, and what format 2 added to it, so that one namespace has every kind of key."""

import farcall
from farcall.budgets.charges import Owner
from farcall.store.staging import staged
from farcall.webhooks import lua as deliveries
from farcall.webhooks.shares import Share
from farcall_client import Attachment
from tests.format.extras_story import CENTURY, HOUR, POLICY, TOOLS, Story, never
from tests.format.story import SCRIPT
from tests.harness import eventually
from tests.harness.mock_model import Thought, call
from tests.ops.test_search import index_all
from tests.redis.rig import running
from tests.webhooks.conftest import PATH, Receiver, status_once

RULES = """\
  - {id: posts, tool: post, decision: ask, for_thread: true}
  - {id: tips, tool: tip, decision: ask, editable: [amount]}
  - {id: spending, tool: spend, limit: {sum: args.amount, max: 10, per: 1d, by: user}}
"""
LATER_TOOLS = [*TOOLS, *({"name": name, "timeout_ms": 1000 * HOUR} for name in ("post", "tip", "spend"))]
SECRET = "no secret: it signs the fixture's tokens"
FILE = Attachment(b"9:00 museum", "text/plain", "ideas.txt")
LARGE = "x" * 70_000
ACME = {"tenant": "acme"}


class LaterStory(Story):
    policy = POLICY + RULES

    async def tell(self):
        self.stack.secret = SECRET
        return await super().tell()

    async def held_script(self):
        """The story must be quick after that chapter, so the new ones go before it."""
        await self.half_done_script()
        await self.large_values()
        await self.tenant()
        await self.threads()
        await self.grants()
        await self.budgets()
        await self.revocation()
        await self.withdrawn_tool()
        await self.webhooks()
        await index_all(self.dispatcher)
        self.proxy = await self.stack.proxy(self.stack.server)
        self.doomed = await self.stack.gateway_process(redis_url=self.proxy.url)
        await super().held_script()

    async def half_spread_document(self):
        await self.unsettled_hold()
        await super().half_spread_document()

    async def half_done_script(self):
        client = await self.client("replayed")
        self.executions["replayed"] = await self.dispatcher.scripts.submit("replayed", SCRIPT)
        self.starts["replayed"] = await client.take()
        await client.finish(self.starts["replayed"], "one")
        await client.expect("offer")
        await self.script_is_paused("replayed")

    async def large_values(self):
        """A script has had a large result. A process died before a script took what it had staged."""
        client = await self.client("large")
        self.executions["large"] = await self.dispatcher.scripts.submit("large", SCRIPT)
        await client.finish(await client.take(), LARGE)
        await client.expect("offer")
        await self.script_is_paused("large")
        self.unfinished = [
            staged(self.dispatcher._parts.store, 0, kind, b"{}") for kind in ("list", "string")
        ]
        for each in self.unfinished:
            await each.__aenter__()

    async def tenant(self):
        """Its session has the name of one of the default tenant's."""
        acme = self.acme = self.dispatcher.tenant("acme")
        for text in ("rules: []", "rules: [{id: own, tool: look, decision: deny}]"):
            await acme.apply_policy(farcall.Policy.parse(text), by="bo")
        await acme.set_limits(farcall.TenantLimits(open_calls=2, open_runs=1))
        await self.client("open", client="acme", claims=ACME)
        await self.submit("acme_pending", "open", "pay", through=acme, key="bill")
        del self.calls["acme_pending"]  # The default tenant cannot read it.

    async def threads(self):
        """In the tenant: a run with a file and an effect, one whose result came late, and one that is reasoning."""
        chat, earlier = self.acme.chat, self.rig.model.respond

        async def thinking():
            yield Thought("Let me see.")
            await never()

        def respond(request):
            if request.text == "Think.":
                return thinking()
            if "Plan." in str(request.messages):
                return "Planned." if request.results else [call("note", {"n": 1})]
            return earlier(request)

        self.rig.model.respond = respond
        client = await self.client("threads", claims=ACME)

        run = await chat.send("threads", "Plan.", user="ana", thread="trip", files=[FILE])
        await client.finish(await client.take(), "noted")
        assert (await chat.wait("threads", run)).state == "completed"
        await chat.rename("threads", "trip", "Oslo")
        page = await chat.messages("threads", thread="trip")
        self.told["trip"] = [each.model_dump(mode="json") for each in page.messages]

        run = await chat.send("threads", "Plan.", user="ana", thread="late")
        start = await client.take()
        await client.send({"type": "interrupted", "call_id": start["call_id"], "claim": start["claim"]})
        await client.expect("ack", call_id=start["call_id"])
        assert (await chat.wait("threads", run)).state == "completed"
        assert await client.finish(start, "it came late") == "late"
        self.told["late_call"] = start["call_id"]

        self.told["reasoning"] = await chat.send("threads", "Think.", user="ana", thread="deep")
        redis = self.stack.redis()
        await eventually(lambda: redis.keys("*:reasoning:*"), what="the reasoning")

        await self.acme.label("threads", "untrusted", thread="trip", source="a mail")
        [usage] = await self.acme.usage()
        self.told["usage"] = {"day": usage.day.isoformat(), "calls": usage.calls, "runs": usage.runs}

    async def grants(self):
        client = await self.client("grants", tools=LATER_TOOLS)
        await self.submit("thread_grant", "grants", "post", thread="trip")
        await self.approve("thread_grant", for_thread=True)
        await client.finish(await client.take(call_id=self.calls["thread_grant"]))
        await self.submit("edited", "grants", "tip", {"amount": 9}, key="tip")
        await self.approve("edited", arguments={"amount": 2})

    async def spender(self, user, gateway=None):
        """A session of the user's, outside their budget's partition, so that its calls need a hold."""
        layout = self.dispatcher._parts.store.layout
        home = Owner(None, "user", user).home(layout)
        session = next(name for n in range(99) if layout.partition(name := f"{user}-{n}") != home)
        token = self.stack.token(user=user, session=session)
        return await self.stack.raw_client(gateway, tools=LATER_TOOLS, token=token)

    async def budgets(self):
        """Cy has spent 7. So had Di, who was then erased."""
        for user in ("di", "cy"):
            client = await self.spender(user)
            await client.finish(await self.start("spent", client, "spend", {"amount": 7}))
        await self.dispatcher.erase_user("di")

    async def revocation(self):
        self.told["revoked_token"] = self.stack.token(user="ed", scopes=["call"], expires_in=CENTURY)
        await self.dispatcher.revoke_tokens(user="ed")

    async def withdrawn_tool(self):
        """A departed client is remembered with `note`, which another has removed since."""
        await (await self.client("withdrawn", client="left")).close()
        await self.happened("client_disconnected", session="withdrawn")
        staying = await self.client("withdrawn")
        await self.client("withdrawn", tools=["look"], instance=staying.instance)

    async def webhooks(self):
        """The receiver has refused one, which is still to be delivered. Of two more, one was never tried."""
        receiver = Receiver()
        receiver.answer = lambda attempt: 500
        url = (await self.stack.serve(receiver.app)).url + PATH
        gateway = await self.stack.gateway(webhook_url=url, webhook_secret=receiver.secret)
        await status_once(self.dispatcher, lambda status: status.enabled and status.senders)
        await self.client("hooked")
        await self.submit("hooked", "hooked", "pay")
        await status_once(self.dispatcher, lambda status: status.retrying)
        [self.told["webhook_id"]] = {
            each.id for each in receiver.attempts if each.data["session"] == "hooked"
        }
        await gateway.stop()
        await self.client("queued-hooks")
        for name in ("first hook", "second hook"):
            await self.submit(name, "queued-hooks", "pay")
        store = self.dispatcher._parts.store
        partition = store.layout.partition("queued-hooks")
        await deliveries.queue(store, partition, "0-0", {"approval_requested": 0})
        await deliveries.take(store, partition, 0, may_retry=False)
        await Share(store).renew()

    async def unsettled_hold(self):
        """Flo's call has started, and its gateway died before it counted the 7. A sweep would in five seconds."""
        client = await self.spender("flo", self.doomed)
        self.proxy.swallow(running("settle_hold"))
        await self.start("holding", client, "spend", {"amount": 7})
        self.doomed.kill()
