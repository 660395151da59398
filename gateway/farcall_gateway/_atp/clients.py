"""ATP's clients and their tokens. Both are in Redis, so any gateway serves any request.

A client's tokens are signed with a key of its own, and none outlives the farcall token that made the client.
"""

import math
import time
from secrets import token_hex
from typing import Any

import jwt
from pydantic import BaseModel

from farcall import InvalidRequest
from farcall._core import Core
from farcall._request import check_text
from farcall._visits import Visit, keep_visitor, read_visitor
from farcall_gateway._atp.messages import Init
from farcall_gateway._auth import Identity, TokenExpired, Unauthenticated, session_of

_AUDIENCE = "farcall-atp"
_WITHOUT_EXPIRY = 24 * 3600
"""How long a client lasts if the host's authentication gave no end."""


class Client(BaseModel):
    id: str
    key: str
    session: str
    user: str
    roles: tuple[str, ...]
    may_approve: bool
    expires_at: float
    said: Init

    @classmethod
    def new(cls, who: Identity, said: Init) -> "Client":
        return cls(
            id=f"atp_{token_hex(12)}",
            key=token_hex(32),
            session=session_of(who),
            user=who.user,
            roles=tuple(who.roles),
            may_approve="approve" in who.scopes,
            expires_at=who.expires_at or time.time() + _WITHOUT_EXPIRY,
            said=said,
        )

    def visit(self, core: Core) -> Visit:
        return Visit(
            core, self.session, user=self.user, instance=self.id, roles=self.roles, client_id=self.id
        )

    def declarations(self) -> list[dict[str, Any]]:
        return [tool.declaration() for tool in self.said.tools]

    def token(self, lifetime: float) -> tuple[str, float, float]:
        """A new token, when it expires, and from when a response brings another."""
        expires_at = min(self.expires_at, math.ceil(time.time() + lifetime))
        rotate_at = expires_at if expires_at == self.expires_at else time.time() + lifetime / 2
        claims = {"aud": _AUDIENCE, "sub": self.id, "sid": self.session, "exp": expires_at, "rot": rotate_at}
        return jwt.encode(claims, self.key, algorithm="HS256"), expires_at, rotate_at

    async def keep(self, core: Core) -> None:
        lifetime_ms = max(1, round((self.expires_at - time.time()) * 1000))
        await keep_visitor(core.node, self.session, self.id, self.model_dump_json(by_alias=True), lifetime_ms)


async def identify(core: Core, token: str) -> tuple[Client, bool]:
    """The token's client, and whether the token is due to be replaced."""
    try:
        named = jwt.decode(token, options={"verify_signature": False})
        if stored := await read_visitor(core.node, named.get("sid", ""), check_text("sub", named.get("sub"))):
            client = Client.model_validate_json(stored)
            claims = jwt.decode(token, client.key, algorithms=["HS256"], audience=_AUDIENCE)
            return client, time.time() >= claims["rot"]
    except jwt.ExpiredSignatureError:
        raise TokenExpired("The token has expired. Make a new client, and call `init`.") from None
    except (jwt.InvalidTokenError, InvalidRequest):
        pass
    raise Unauthenticated("This needs the token that `init` gave, of a client that has not expired.")
