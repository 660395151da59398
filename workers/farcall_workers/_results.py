"""What the model is told of a call: always one result, and a true one."""

from dataclasses import dataclass, field

from pydantic_ai.messages import BinaryContent, ToolCallPart, ToolReturnPart

from farcall import Outcome, Status
from farcall._outcome import _ADVICE

# What the providers take. An image that one refuses would fail every later request of the session.
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}
_IMAGE_BYTES = 5 * 1024 * 1024 * 3 // 4


@dataclass(frozen=True, slots=True)
class Result:
    text: str
    failed: bool = False
    files: list[bytes] = field(default_factory=list)

    @classmethod
    def of(cls, outcome: Outcome) -> "Result":
        failed = outcome.status is not Status.SUCCEEDED
        return cls(outcome.for_model(), failed, [each.data for each in outcome.attachments])

    @classmethod
    def problem(cls, status: Status, reason: str, message: str) -> "Result":
        """In the words that an outcome would use."""
        return cls(f"{status} ({reason}): {message}\n{_ADVICE[status]}", failed=True)

    def part(self, call: ToolCallPart, most_chars: int) -> ToolReturnPart:
        text = self.text
        if len(text) > most_chars:
            # The end says whether a failed tool may have run, and lists attachments.
            tail = min(200, most_chars // 2)
            note = f"\n[cut: {len(text) - most_chars} characters left out]\n"
            text = text[: most_chars - tail] + note + text[len(text) - tail :]
        images = [BinaryContent(each, media_type=kind) for each in self.files if (kind := _image_type(each))]
        return ToolReturnPart(
            call.tool_name,
            [text, *images] if images else text,
            call.tool_call_id,
            outcome="failed" if self.failed else "success",
        )


CANCELLED = Result.problem(Status.CANCELLED, "cancelled", "The run was cancelled.")
LOST = Result.problem(Status.UNKNOWN, "run_interrupted", "The run was stopped before this call had a result.")


def _image_type(data: bytes) -> str | None:
    if len(data) > _IMAGE_BYTES:
        return None
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    return next((f"image/{kind}" for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
