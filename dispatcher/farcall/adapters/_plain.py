"""What the adapters for the providers' own APIs share."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Unpack

from pydantic import BaseModel

from farcall._dispatcher import Dispatcher
from farcall._errors import InvalidRequest
from farcall._request import Arguments, SharedOptions
from farcall.adapters._bridge import CUT_SHORT, Bridge, Definition, Reply, call_key, together

Saved = Mapping[str, Any]
"""A response as JSON values, as the API sent it or as `model_dump()` gives it."""


class ModelCall(NamedTuple):
    id: str
    name: str
    arguments: Arguments


class PlainTools:
    def __init__(
        self,
        dispatcher: Dispatcher,
        session: str,
        *,
        own: Collection[str] = (),
        **options: Unpack[SharedOptions],
    ) -> None:
        """`own` names the tools that you run yourself. They are neither defined nor answered here."""
        self._bridge = Bridge(dispatcher, options)
        self._session = session
        self._own = frozenset([own] if isinstance(own, str) else own)

    async def _definitions(self) -> list[Definition]:
        return [each for each in await self._bridge.definitions(self._session) if each.name not in self._own]

    async def _answer(self, step: str | None, calls: list[ModelCall], cut: bool) -> list[tuple[str, Reply]]:
        """Each call's id and reply, in the model's order. With `cut`, the response ended inside the last."""
        if cut and calls:
            *whole, last = calls
            unmade = [] if last.name in self._own else [(last.id, CUT_SHORT)]
            return await self._answer(step, whole, False) + unmade
        # The position is in the key because some models give one id to several calls of a step.
        ours = [(position, call) for position, call in enumerate(calls) if call.name not in self._own]
        if ours and not step:
            raise InvalidRequest(
                "This response has no `id`. Pass `step`: text that names this response alone."
            )
        replies = await together(
            self._bridge.call(self._session, name, arguments, call_key(step, [position, id], name))
            for position, (id, name, arguments) in ours
        )
        return [(call.id, reply) for (_, call), reply in zip(ours, replies, strict=True)]


def as_saved(response: BaseModel | Saved, field: str) -> Saved:
    saved = response.model_dump(warnings=False) if isinstance(response, BaseModel) else response
    if not isinstance(saved, Mapping) or field not in saved:
        raise InvalidRequest(f"Pass the API's whole response, which has `{field}`.")
    return saved
