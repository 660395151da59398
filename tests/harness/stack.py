"""One namespace, and everything that a test starts on it."""

import asyncio
import contextlib
import itertools
import json
import os
import secrets

import httpx
import pydantic
import redis.asyncio

import farcall
import farcall_gateway
from farcall_client import Client
from tests.harness.client_process import ClientProcess, read_events
from tests.harness.forks import FARCALL
from tests.harness.gateways import GatewayProcess, GatewayTask
from tests.harness.processes import Process
from tests.harness.proxy import Proxy
from tests.harness.raw_client import RawClient
from tests.harness.roots import NO_ROOTS
from tests.harness.waiting import PATIENCE, eventually

ALLOW_ALL = 'rules: [{tool: "*", decision: allow}]'


class Stack:
    """Starts parts on a fresh namespace, and ends them in reverse order.

    Where a method takes `gateway`, it is a gateway, a proxy, a URL or a list of them; by default the first
    gateway of the stack, which is started if there is none. The policy is ALLOW_ALL unless `apply_policy`
    is called, or `default_policy` is set to None, before the first dispatcher or gateway. A client's `tenant` goes
    into the token that it gets when none is given.
    """

    def __init__(self, server, directory, **settings):
        self.server = server
        self.redis_url = server.url
        self.directory = directory
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.secret = secrets.token_hex(32)
        self.session = "s1"
        self.user = "ana"
        self.settings = settings
        self.default_policy = ALLOW_ALL
        self.gateways = []
        self._exits = contextlib.AsyncExitStack()
        self._numbers = itertools.count(1)
        self._policy_lock = asyncio.Lock()

    async def close(self):
        await self._exits.aclose()

    # Settings, policy and tokens.

    def configure(self, **settings):
        """Set `Settings` fields, such as `lease=1`, for whatever starts from now on."""
        self.settings |= settings

    def env(self, **settings):
        """The FARCALL_* variables that put a process on this stack."""
        return {
            f"FARCALL_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in self._settings(secret=self.secret, **settings).items()
        }

    def gateway_settings(self, **settings):
        return _validated(
            farcall_gateway.GatewaySettings, self._settings(**{"secret": self.secret} | settings)
        )

    async def apply_policy(self, text=ALLOW_ALL, *, tenant=None):
        """Apply a policy given as YAML: the operator's, or a tenant's own. Returns its version."""
        if tenant is None:
            self.default_policy = None
        async with farcall.Dispatcher(settings=_validated(farcall.Settings, self._settings())) as dispatcher:
            return await dispatcher.tenant(tenant).apply_policy(farcall.Policy.parse(text))

    def token(self, **claims):
        """A token for the stack's user and session, with the `tools` scope. Keywords are `mint_token`'s."""
        return farcall_gateway.mint_token(
            self.secret, **{"user": self.user, "session": self.session} | claims
        )

    # The server side.

    async def dispatcher(self, redis_url=None, *, settings=None, **options):
        """An open `Dispatcher`. `settings` is a dict laid over the stack's."""
        await self._ensure_policy()
        fields = self._settings(**{"redis_url": redis_url or self.redis_url} | (settings or {}))
        dispatcher = farcall.Dispatcher(settings=_validated(farcall.Settings, fields), **options)
        return await self._exits.enter_async_context(dispatcher)

    async def gateway(self, *, port=0, authenticate=None, dispatcher=None, **settings):
        """A ready gateway in this process. Other keywords are `GatewaySettings` fields."""
        inner = farcall_gateway.Gateway(
            self.gateway_settings(**settings), authenticate=authenticate, dispatcher=dispatcher
        )
        # FastAPI would first search every route for dependencies to start. There are none, and it is slow.
        inner.app.router.lifespan_context = inner._lifespan
        gateway = await self.serve(inner.app, port=port)
        gateway.gateway = inner
        await eventually(lambda: inner._services.ready, what="the gateway to be ready")
        self.gateways.append(gateway)
        return gateway

    async def serve(self, app, *, port=0):
        """Serve an ASGI app in this process, such as one with a gateway mounted in it."""
        await self._ensure_policy()
        server = GatewayTask(app, port)
        self._exits.push_async_callback(server.stop)
        return await server.started()

    async def gateway_process(self, *arguments, port=None, env=None, **settings):
        """A ready `farcall gateway`. Pass a dead one's `port` to take its place."""
        await self._ensure_policy()
        gateway = self._own(
            GatewayProcess(self._log("gateway"), self.env(**settings) | (env or {}), port, arguments)
        )
        self.gateways.append(await gateway.started())
        return gateway

    def process(self, *command, env=None):
        """Any command, with the stack's variables."""
        return self._own(Process(command, self._log("process"), self.env() | (env or {})))

    def command(self, *arguments, env=None):
        """`farcall ARGUMENTS`, with the stack's variables."""
        return self.process(*FARCALL, *arguments, env=env)

    # The device side.

    async def client(self, gateway=None, *, tools=None, token=None, tenant=None, connect=True, **options):
        """A `Client` in this process. `tools` maps a name to a handler, or to `add_tool`'s keywords."""
        client = Client(await self._urls(gateway), token or self.token(tenant=tenant), **_PATIENT | options)
        for name, tool in (tools or {}).items():
            client.add_tool(name, **tool if isinstance(tool, dict) else {"handler": tool})
        self._exits.push_async_callback(client.close)
        if connect:
            await client.connect()
        return client

    async def client_process(self, gateway=None, *, tools=None, token=None, tenant=None, **options):
        """A connected `ClientProcess`. Other keywords, but for `env`, go to its `Client`."""
        name, urls = f"device-{next(self._numbers)}", await self._urls(gateway)
        device = ClientProcess(
            self.directory, name, urls, token or self.token(tenant=tenant), tools, **_PATIENT | options
        )
        return await self._own(device).started()

    def effects(self, call_id=None, *, tool=None):
        """How many times a handler began, in all the stack's client processes, dead or alive."""
        return len(read_events(self.directory, "started", call_id=call_id, tool=tool))

    async def raw_socket(self, gateway=None, **options):
        """A `RawClient` that has not said hello."""
        raw = await RawClient.open((await self._urls(gateway))[0], **options)
        self._exits.callback(raw.abort)
        return raw

    async def raw_client(self, gateway=None, *, tools=(), token=None, tenant=None, **hello):
        """A `RawClient` that has its `welcome`. Other keywords are members of `hello`."""
        raw = await self.raw_socket(gateway)
        await raw.hello(token or self.token(tenant=tenant), tools, **hello)
        raw.welcome = await raw.expect("welcome")
        return raw

    # Plain tools.

    async def http(self, gateway=None, *, token=None):
        """An httpx client on the gateway, with this bearer token if one is given."""
        http = httpx.AsyncClient(
            base_url=(await self._urls(gateway))[0],
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=PATIENCE,
            trust_env=False,
            verify=NO_ROOTS,
        )
        self._exits.push_async_callback(http.aclose)
        return http

    def redis(self, **options):
        """A plain asyncio Redis client."""
        client = redis.asyncio.Redis.from_url(self.redis_url, **options)
        self._exits.push_async_callback(client.aclose)
        return client

    async def proxy(self, target):
        """A `Proxy` before a gateway, a Redis server or the URL of one."""
        proxy = await Proxy(getattr(target, "url", target)).start()
        self._exits.push_async_callback(proxy.stop)
        return proxy

    def _settings(self, **settings):
        return {"redis_url": self.redis_url, "namespace": self.namespace} | self.settings | settings

    async def _ensure_policy(self):
        async with self._policy_lock:
            if self.default_policy is not None:
                await self.apply_policy(self.default_policy)

    async def _urls(self, gateway):
        if gateway is None:
            gateway = self.gateways[0] if self.gateways else await self.gateway()
        return [getattr(each, "url", each) for each in (gateway if isinstance(gateway, list) else [gateway])]

    def _log(self, kind):
        return self.directory / f"{kind}-{next(self._numbers)}.log"

    def _own(self, process):
        def end():
            process.kill()
            if process.output:  # pytest shows it if the test failed.
                print(f"--- {process.log.name}\n{process.output[-8000:]}")

        self._exits.callback(end)
        return process


def _validated(kind, fields):
    """`kind(**fields)`. Looking for every field's variable would take a quarter of a short test's time."""
    if any(name.startswith("FARCALL_") and not name.startswith("FARCALL_TEST_") for name in os.environ):
        return kind(**fields)
    settings = kind.__new__(kind)
    pydantic.BaseModel.__init__(settings, **fields)
    return settings


# Slow to give up on a busy machine, and quick to reconnect and to close.
_PATIENT = {"connect_timeout": PATIENCE, "max_backoff": 0.2, "close_timeout": 1}
