"""A quiet session's latency beside each of the worst sessions that the default limits allow.

The two share a Redis, a gateway and, for scripts, a worker. Each has a process for its callers and clients.
"""

from typing import Any

from pydantic import BaseModel

from farcall_gateway import mint_token

POLICY = """
tools:
  - {name: send, effect: send, resources: [to]}
rules:
  - {tool: [echo, absent, "tool_*"], decision: allow}
  - {tool: pay, decision: ask}
  - {tool: send, when: 'resource.endsWith("@example.test") && size(args.to) <= 1000', decision: allow}
"""


class Setup(BaseModel):
    """What both sessions' processes are told."""

    scene: str
    redis_url: str
    secret: str
    ports: list[int]
    """The shared gateway's, and then the spare one's if the scene has it."""
    spare_pid: int | None
    webhook_port: int
    """Where the gateways post, if the scene has webhooks."""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.ports[0]}"

    def token(self, session: str, **claims: Any) -> str:
        return mint_token(self.secret, user=session, session=session, **claims)
