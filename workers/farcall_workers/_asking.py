"""One response from the model, streamed to the session, with retries."""

import asyncio
import random
from secrets import token_hex

from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelHTTPError, UserError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.tools import ToolDefinition

from farcall import FarcallError, InvalidRequest
from farcall._log import get_logger
from farcall._runs import HeldRun
from farcall._tasks import wait_at_most
from farcall_workers._agent import Agent
from farcall_workers._history import drop_images, drop_older_runs

log = get_logger("farcall.worker")

_TEXT_INTERVAL = 0.02
_LONGEST_DELAY = 60


class ModelFailed(Exception):
    """The run cannot go on. The text is for the user, so it quotes nothing that the provider said."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def load_model(model: Model | str) -> Model:
    if not isinstance(model, str):
        return model
    try:
        loaded = infer_model(model)
    except Exception as error:  # Each provider has errors of its own for a missing key.
        raise InvalidRequest(f"The model {model!r} cannot be used: {error}") from None
    if hasattr(client := getattr(loaded, "client", None), "max_retries"):
        client.max_retries = 0  # type: ignore[union-attr]  # Its retries would multiply ours.
    return loaded


async def ask(
    agent: Agent, model: Model, run: HeldRun, messages: list[ModelMessage], tools: list[ToolDefinition]
) -> ModelResponse:
    """Raises `ModelFailed` once the retries are spent, or if none can help."""
    attempt = 0
    while True:
        try:
            async with asyncio.timeout(agent.request_timeout):
                return await _stream(agent, model, run, messages, tools)
        except FarcallError:
            raise
        except Exception as error:
            log.warning("model_request_failed", run_id=run.id, attempt=attempt, cause=repr(error)[:500])
            # A damaged image, or a history past the model's window, would otherwise fail every later run.
            refused = isinstance(error, ModelHTTPError) and error.status_code in (400, 413)
            if refused and (drop_images(messages) or drop_older_runs(messages)):
                continue
            if attempt >= agent.retries or not _may_pass(error):
                raise _failure(error) from None
            asked_for = getattr(error, "retry_after", None) or 0
        await run.discard_text()
        delay = agent.retry_delay * 2 ** min(attempt, 16) * random.uniform(0.75, 1.25)
        await asyncio.sleep(min(_LONGEST_DELAY, max(delay, asked_for)))
        attempt += 1


async def _stream(
    agent: Agent, model: Model, run: HeldRun, messages: list[ModelMessage], tools: list[ToolDefinition]
) -> ModelResponse:
    async with (
        _Text(run) as text,
        model_request_stream(
            model,
            messages,
            model_settings=agent.model_settings,
            model_request_parameters=ModelRequestParameters(function_tools=tools),
        ) as stream,
    ):
        async for event in stream:
            if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                text.add(event.part.content)
            elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                text.add(event.delta.content_delta)
        response = stream.get()
        if response.state == "incomplete":
            raise ConnectionError("The stream ended before the response did.")
        return response


class _Text:
    """Writes the first piece at once, and then what has gathered, so a fast model costs few writes."""

    def __init__(self, run: HeldRun) -> None:
        self._run = run
        self._message_id = f"m_{token_hex(13)}"
        self._pieces: list[str] = []
        self._more = asyncio.Event()
        self._ended = asyncio.Event()

    def add(self, piece: str) -> None:
        if self._writer.done():
            self._writer.result()
        if piece:
            self._pieces.append(piece)
            self._more.set()

    async def __aenter__(self) -> "_Text":
        self._writer = asyncio.create_task(self._write())
        return self

    async def __aexit__(self, failed: type[BaseException] | None, *_: object) -> None:
        if failed:
            self._writer.cancel()
            await asyncio.gather(self._writer, return_exceptions=True)
        else:
            self._ended.set()
            self._more.set()
            await self._writer

    async def _write(self) -> None:
        while self._pieces or not self._ended.is_set():
            await self._more.wait()
            self._more.clear()
            if self._pieces:
                text, self._pieces = "".join(self._pieces), []
                await self._run.add_text(self._message_id, text)
                await wait_at_most(self._ended, _TEXT_INTERVAL)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ModelHTTPError):
        return error.status_code in (408, 409, 429) or error.status_code >= 500
    return not isinstance(error, UserError)


def _failure(error: Exception) -> ModelFailed:
    if not isinstance(error, ModelHTTPError):
        return ModelFailed("model_error", "The model gave no usable answer. The worker's log has the cause.")
    if error.status_code == 429:
        return ModelFailed("rate_limited", "The model's provider is limiting requests. Try again later.")
    return ModelFailed("model_error", f"The model's provider answered with HTTP {error.status_code}.")
