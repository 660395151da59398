"""How a call ended, and how to tell a model."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import msgspec
import orjson
from pybase64 import b64encode

from farcall.model.lifecycle import STARTED, Started, Status
from farcall_common.values import Attachment


@dataclass(frozen=True, slots=True)
class Progress:
    """A running tool's latest report."""

    progress: float | None = None
    total: float | None = None
    message: str = ""


@dataclass(frozen=True, slots=True)
class ReceiptRule:
    """A rule that a call had to meet, or that denied it."""

    rule: str
    owner: Literal["operator", "tenant"]
    policy_version: int | None
    """Of its owner's policy."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    """Who allowed the call and who ran it. Times are milliseconds since 1970 on Redis's clock."""

    submitted_ms: int
    ended_ms: int
    started_ms: int | None = None
    digest: str | None = None
    policy_version: int | None = None
    rule: str | None = None
    rules: tuple[ReceiptRule, ...] = ()
    approver: str | None = None
    """Who gave the last approval, or the consent if there was no approval."""
    editor: str | None = None
    """Who last changed the arguments, if an approver did. `digest` is then that of the edited call."""
    caller: str | None = None
    client: str | None = None
    user: str | None = None

    def __post_init__(self) -> None:
        if self.rule and not self.rules:  # The usual case is not stored.
            object.__setattr__(self, "rules", (ReceiptRule(self.rule, "operator", self.policy_version),))


_ADVICE = {
    Status.FAILED: "The tool ran and failed, so it may have had some or all of its effect.",
    Status.UNKNOWN: "The tool may or may not have run. Check before you repeat anything with an effect.",
    Status.INVALID: "The tool did not run. Correct the call and try again.",
    Status.DENIED: "The tool did not run. Do not repeat this call unchanged.",
    Status.DECLINED: "The tool did not run. Do not ask again unless the user wants it.",
    Status.EXPIRED: "The tool did not run. It is safe to try again.",
    Status.CANCELLED: "The tool did not run.",
}


_OVER_LIMIT = "The tool did not run. Do not repeat the call before there is room, or work around the limit."


def problem_for_model(status: Status, reason: str, message: str) -> str:
    return f"{status} ({reason}): {message}\n{_OVER_LIMIT if reason == 'limit_exceeded' else _ADVICE[status]}"


def edit_for_model(arguments: dict[str, Any] | None) -> str:
    """`arguments` is None if they were too large to keep."""
    told = (
        "They are too large to show."
        if arguments is None
        else f"They became: {orjson.dumps(arguments).decode()}"
    )
    return f"[A person changed this call's arguments before approving it. {told}]"


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a call ended. It never changes. `result`, and a failure's `message`, are untrusted input."""

    call_id: str
    session: str
    tool: str
    status: Status
    reason: str
    message: str
    receipt: Receipt
    result: Any = None
    attachments: tuple[Attachment, ...] = ()
    tenant: str | None = None
    edited_arguments: dict[str, Any] | None = None
    """All the arguments that took the place of the caller's, if an approver changed any."""

    @property
    def started(self) -> Started:
        return STARTED[self.status]

    def for_model(self) -> str:
        """Text for the model, never empty: the result as JSON, or what happened and what to do next."""
        lines = [] if self.edited_arguments is None else [edit_for_model(self.edited_arguments)]
        if self.status is not Status.SUCCEEDED:
            return "\n".join([*lines, problem_for_model(self.status, self.reason, self.message)])
        lines.append(orjson.dumps(self.result).decode())
        for each in self.attachments:
            name = orjson.dumps(each.name).decode() + ", " if each.name else ""
            lines.append(f"[attachment: {name}{each.media_type}, {len(each.data)} bytes]")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """The outcome as JSON values, with attachments in base64."""
        return {
            "call_id": self.call_id,
            "session": self.session,
            "tenant": self.tenant,
            "tool": self.tool,
            "status": self.status.value,
            "started": self.started.value,
            "reason": self.reason,
            "message": self.message,
            "edited_arguments": self.edited_arguments,
            "result": self.result,
            "attachments": [
                {"media_type": each.media_type, "data": b64encode(each.data).decode(), "name": each.name}
                for each in self.attachments
            ],
            "receipt": asdict(self.receipt) | {"rules": [asdict(each) for each in self.receipt.rules]},
        }

    @classmethod
    def from_json(cls, text: bytes | str) -> Self:
        """Read the element of a call's outcome key."""
        return msgspec.json.decode(text, type=cls)
