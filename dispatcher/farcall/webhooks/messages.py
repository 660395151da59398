"""Which audit events become webhooks, and what each says."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, Literal

import orjson

from farcall.audit.events import Event
from farcall.model.approvals import Source
from farcall.model.records import read_open_call
from farcall.store.store import Store

WebhookType = Literal["approval_requested", "approval_closed", "call_waiting", "call_ended", "run_ended"]

URGENT: tuple[WebhookType, ...] = ("approval_requested", "approval_closed", "call_waiting")
"""Somebody waits for these. They are the default, and go before the others."""

_EPOCH = datetime.fromtimestamp(0, UTC)
_RESOLUTIONS = {
    "approved": "granted",
    "approval_declined": "declined",
    "consent_declined": "declined",
    "approval_expired": "expired",
}


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    """The same for every attempt, from any gateway."""
    type: str
    body: bytes


async def write_message(store: Store, partition: int, event: Event, kind: str, *, arguments: bool) -> Message:
    data: dict[str, Any] = asdict(event) | {"type": kind}
    del data["arguments"], data["result"]
    if kind == "approval_closed":
        if event.type == "call_ended":
            data["approval_id"] = event.detail or event.approval_id
        data["resolution"] = _RESOLUTIONS.get(event.reason, "withdrawn")
    if kind in ("approval_requested", "approval_closed"):
        data |= await _about_approval(store, partition, data["approval_id"], event.user, arguments)
    elif kind == "call_waiting":
        data["expires_ms"] = int(event.detail)
    elif kind == "run_ended":
        data |= {"run_id": event.detail, "agent": event.caller}
    if arguments and kind in ("approval_requested", "call_waiting"):
        data["arguments"] = await _arguments(store, partition, event)

    timestamp = (_EPOCH + timedelta(milliseconds=event.at_ms)).isoformat(timespec="milliseconds")
    # The call or the run tells apart two deployments that share a receiver.
    name = f"{store.settings.namespace} {event.id} {kind} {event.call_id or event.detail}"
    body = {"type": kind, "timestamp": timestamp.replace("+00:00", "Z"), "data": data}
    return Message(f"msg_{sha256(name.encode()).hexdigest()[:32]}", kind, orjson.dumps(body))


async def _about_approval(
    store: Store, partition: int, approval_id: str, user: str, arguments: bool
) -> dict[str, Any]:
    """The record outlasts its call by `outcome_retention`, unless it is erased."""
    key = store.layout.key("approval", partition, approval_id=approval_id)
    record = orjson.loads(await store.command(partition, "GET", key) or b"{}")
    return {
        "open": record.get("state") == "open",
        "kind": record.get("kind", ""),
        "user": record.get("user", user),
        "role": record.get("role", ""),
        "other_user": record.get("other_user", False),
        "message": record.get("message", ""),
        "expires_ms": record.get("expires_ms"),
        # A resource is one of a call's arguments.
        "untrusted": [
            Source(**each).model_dump() | ({} if arguments else {"resource": None})
            for each in record.get("untrusted", ())
        ],
    }


async def _arguments(store: Store, partition: int, event: Event) -> dict[str, Any] | None:
    """They come from the open call, so that no copy outlives it. None if it no longer has the event's."""
    keys = (store.layout.key(each, partition, call_id=event.call_id) for each in ("call", "payload"))
    record, payload = await store.command(partition, "MGET", *keys)
    if not record or record.startswith(b"{"):
        return None
    call, arguments = read_open_call(event.call_id, record, payload)
    return arguments if call.get("digest") == event.digest else None
