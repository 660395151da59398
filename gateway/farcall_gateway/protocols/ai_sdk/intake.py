"""What a request brings: results, answers to approvals, or a user's message.

Only that one message reaches the agent's own history. Results and answers count only if the dispatcher accepts them.
"""

import asyncio
import json
import re
from hashlib import sha256
from urllib.parse import unquote_to_bytes

import orjson
from pybase64 import b64decode

from farcall import Attachment, InvalidRequest, Run, UnknownMessage, UnknownRun
from farcall.backend.clients import Failure, RequestClient
from farcall_gateway._limits import CHANGE_FRAMES
from farcall_gateway._services import Services
from farcall_gateway.auth.access import Access
from farcall_gateway.auth.identity import Forbidden, payer
from farcall_gateway.protocols.ai_sdk.body import Body, PostedApproval, PostedMessage, PostedPart
from farcall_gateway.protocols.ai_sdk.translation import ApprovalName, Json, shown
from farcall_gateway.protocols.files import Files


class Intake:
    def __init__(
        self, services: Services, access: Access, session: str, agent: str, body: Body, client: RequestClient
    ) -> None:
        self._services = services
        self._chat = services.dispatcher.chat
        self._access = access
        self._who = access.identity
        self._session = session
        self._agent = agent
        self._body = body
        self._client = client
        self._message = body.messages[-1]

    async def record_results(self) -> None:
        """Also those of the answer before a new message: their handlers have run."""
        answers = (each for each in self._body.messages if each.role == "assistant")
        results = [part for each in answers for part in each.parts if part.is_result]
        results = results[-self._services.settings.open_calls :]
        self._services.limits.allowances.charge(payer(self._who), CHANGE_FRAMES + len(results))
        if "tools" in self._who.scopes:
            await asyncio.gather(*map(self._record, results))

    async def set_context(self) -> None:
        if self._message.role == "assistant" and (context := self._body.model_extra):
            await self._services.backend.set_run_context(
                self._session, self._message.id, context, user=self._who.user
            )

    async def run(self) -> Run:
        """Apply the answers or the message. Returns the run that the response follows."""
        message = self._message
        if message.role == "user":
            return await self._chat.read_run(self._session, await self._send(message))
        if message.role != "assistant" or self._body.trigger == "regenerate-message":
            raise InvalidRequest("The last of `messages` must be the user's, or an answer to go on with.")
        run = await self._chat.read_run(self._session, message.id)
        if run.thread != self._body.id:
            raise UnknownRun(f"The message {message.id} is an answer in another chat.")
        answered = [
            (part, part.approval)
            for part in message.parts
            if part.state == "approval-responded" and part.approval
        ]
        if len(answered) > (limit := self._services.settings.open_calls):
            raise InvalidRequest(f"A request may answer {limit} approvals.")
        self._services.limits.allowances.charge(payer(self._who), len(answered))
        for part, answer in answered:
            await self._decide(part, answer)
        return run

    async def _record(self, part: PostedPart) -> None:
        value, error = await self._services.backend.aside(self._session, _result, part)
        await self._client.answer(part.tool_call_id, value, error=error)

    async def _decide(self, part: PostedPart, answer: PostedApproval) -> None:
        backend, who, name = self._services.backend, self._who, ApprovalName.read(answer.id)
        approval_id = name.approval_id if name else answer.id
        await self._access.require_approve(approval_id)
        if name is None or answer.approved is None:
            await backend.audit_refusal("malformed_answer", approval_id, who.user, self._session)
            raise InvalidRequest(f"{answer.id!r:.40} needs `approved`, and an id that farcall sent.")
        given: Json = {"approved": answer.approved, "reason": answer.reason or "", "digest": name.digest}
        if answer.approved:
            approval = await backend.approval(name.approval_id)
            if approval is None or approval.session != self._session:
                return  # A yes is posted again until its call ends. The response says what became of the call.
            if part.input != shown(approval.arguments):
                if not isinstance(part.input, dict):
                    raise InvalidRequest(f"The yes to {approval.tool} needs its `input`, as an object.")
                given["arguments"] = part.input
        decision = await self._access.decide(name.approval_id, **given)
        if decision.reason in ("not_editable", "edit_refused"):
            raise InvalidRequest(f"The changed input was refused: {decision.reason}. {decision.message}")
        if decision.reason in ("wrong_digest", "wrong_approver"):
            raise Forbidden(f"The answer to {name.approval_id} was refused: {decision.reason}.")
        if decision.approved and not answer.approved:
            # It was approved elsewhere. This response could run the call that its user has just refused, so revoke.
            await self._services.dispatcher.revoke_grant(name.approval_id, by=who.user, session=self._session)

    async def _send(self, message: PostedMessage) -> str:
        body, chat, session, user = self._body, self._chat, self._session, self._who.user
        text = "\n".join(part.text for part in message.parts if part.type == "text")
        # The key outlasts the message, and a loss of writes.
        key = f"ai-sdk:{sha256(ascii((body.id, message.id)).encode()).hexdigest()}"
        was_sent = await chat.find(session, key)
        stored = await chat.message(session, message.id, thread=body.id)
        if was_sent and not stored:
            raise UnknownMessage("This message has been taken back or deleted. Load the chat again.")
        regenerates = body.trigger == "regenerate-message"
        # Without a stored message, `regenerate()` is retrying a request that failed.
        replaces = stored.id if stored and (regenerates or body.message_id == stored.id) else None
        if stored and stored.role == "user" and stored.text == text:
            if not replaces:
                return stored.run_id
            if regenerates:
                return await chat.regenerate(
                    session,
                    stored.id,
                    user=user,
                    thread=body.id,
                    agent=self._agent,
                    context=body.model_extra,
                    client=body.client,
                )
        given = await self._services.backend.aside(session, _files, message)
        files = await Files(self._services, session, body.id).of_message(given)
        return await chat.send(
            session,
            text,
            user=user,
            agent=self._agent,
            key=None if replaces else key,
            context=body.model_extra,
            interrupt=True,  # The page has left any open run, and would otherwise wait behind it.
            client=body.client,
            thread=body.id,
            files=files,
            message_id=message.id,
            replaces=replaces,
        )


def _result(part: PostedPart) -> tuple[object, Failure | None]:
    """As the browser client would send it: half of a surrogate pair is U+FFFD, and a number past 64 bits a float."""
    if part.state == "output-error":
        return None, Failure(reason="handler_error", message=_mended(part.error_text))
    try:
        return orjson.loads(_mended(json.dumps(part.output, ensure_ascii=False))), None
    except (TypeError, ValueError, RecursionError):
        return None, Failure(reason="result_not_encodable")


def _mended(text: str) -> str:
    return re.sub(r"[\ud800-\udfff]", "\ufffd", text)


def _files(message: PostedMessage) -> list[Attachment | str]:
    return [_file(part) for part in message.parts if part.type == "file"]


def _file(part: PostedPart) -> Attachment | str:
    """A data URL's contents, or the id in a link from the history."""
    if not part.url.startswith("data:"):
        if found := re.search(r"/files/(f_[0-9a-f]{26})\?", part.url[:4096]):
            return found[1]
        raise InvalidRequest(f"farcall fetches no URL. Send the file {part.url!r:.80} as a data URL.")
    kind, _, data = part.url.partition(",")
    try:
        content = b64decode(data, validate=True) if kind.endswith(";base64") else unquote_to_bytes(data)
        # A browser gives no type for a file whose extension it does not know.
        return Attachment(content, part.media_type or "application/octet-stream", part.filename)
    except ValueError as error:
        raise InvalidRequest(f"The file {part.filename or ''!r:.60} cannot be read: {error}") from None
