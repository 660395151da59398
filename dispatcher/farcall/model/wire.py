"""The client protocol, version 1. A message is a JSON array of these frames, or one frame alone.

A client ignores frames and fields that it does not know, so the gateway may add either.
"""

from typing import Annotated, Any, Literal

from pybase64 import b64decode
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter

from farcall.base.errors import InvalidRequest
from farcall.model.approvals import Approval, ApprovalState, Decision, RememberedConsent, ThreadGrant
from farcall.model.chat_events import ChatEvent, MessagePage, Run, ThreadPage
from farcall_common.values import MEDIA_TYPE, Attachment

PROTOCOL = 1

Id = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
Nonce = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{16,64}$")]
Token = Annotated[str, StringConstraints(max_length=16_384)]
Declarations = Annotated[
    list[dict[str, Any]], Field(max_length=10_000, description="Each a `ToolDeclaration`.")
]
RequestId = Annotated[int, Field(ge=0, lt=2**53, description="Chosen by the client; repeated in the answer.")]
ThreadName = Annotated[str, Field(description="Empty for the default thread.")]


class Frame(BaseModel):
    model_config = ConfigDict(strict=True)


# From the client.


class Hello(Frame):
    """The first frame of every connection. It states all that the client is, so no gateway need remember."""

    type: Literal["hello"]
    protocol: int
    token: Token = Field(default="", description="Empty where the host's own authentication reads a cookie.")
    instance: Nonce = Field(description="Random, made once per page load or process, and never stored.")
    client: Id | None = Field(default=None, description="The id it would like. It may be stored.")
    user: str | None = Field(default=None, description="From its last `welcome`. Another's login is refused.")
    session: str | None = Field(default=None, description="Likewise.")
    tenant: str | None = Field(
        default=None,
        description="Likewise, and empty for the default one. Without `user`, another tenant only gets a new id.",
    )
    context: dict[str, Any] = Field(default_factory=dict)
    focused: bool = True
    visible: bool = Field(default=False, description="As in `visibility`.")
    tools: Declarations = Field(default_factory=list)


class Auth(Frame):
    """Replace the connection's token with a newer one for the same tenant, user and session."""

    type: Literal["auth"]
    token: Token = ""


class Declare(Frame):
    """Remove tools, then add or replace others. Answered by `declared`."""

    type: Literal["declare"]
    id: RequestId
    add: Declarations = Field(default_factory=list)
    remove: list[str] = Field(default_factory=list, max_length=10_000)


class SetContext(Frame):
    """Replace the client's context."""

    type: Literal["context"]
    context: dict[str, Any]


class Focus(Frame):
    """The user has turned to this client, so it is offered calls first."""

    type: Literal["focus"]


class AddLabel(Frame):
    """Add a label, which nothing that a client sends can remove. Answered by `done`. Safe to repeat."""

    type: Literal["label"]
    id: RequestId
    name: str
    thread: str | None = Field(
        default=None, description="Null for all threads, and empty for the default one."
    )
    source: str = Field(default="", description="For `untrusted`: what approvers are told was read.")


class Visibility(Frame):
    """Whether a person can see this client. While one can, it gets heartbeats at `visible_heartbeat_ms`."""

    type: Literal["visibility"]
    visible: bool


class Claim(Frame):
    """Ask for the right to start an offered call. Answered by `start` or `refused`.

    Until one of those comes, repeat it with the same nonce after each reconnection.
    """

    type: Literal["claim"]
    call_id: Id
    claim: Nonce


class Report(Frame):
    """How far a running call has come. Not acknowledged, and may be dropped."""

    type: Literal["progress"]
    call_id: Id
    claim: Nonce
    progress: float | None = None
    total: float | None = None
    message: str = Field(default="", max_length=2000)


class WireAttachment(Frame):
    media_type: str = Field(pattern=f"^{MEDIA_TYPE}$", max_length=255)
    data: str = Field(description="Standard base64, with padding.")
    name: str | None = Field(default=None, max_length=255)

    def decoded(self) -> Attachment:
        try:
            return Attachment(b64decode(self.data, validate=True), self.media_type, self.name)
        except ValueError:
            raise InvalidRequest("A file's `data` is not valid base64.") from None


class Failure(Frame):
    reason: Literal["handler_error", "handler_cancelled", "result_too_large", "result_not_encodable"]
    message: str = Field(default="", description="Cut to 2,000 characters by the gateway.")


class Result(Frame):
    """How the handler ended. Keep it, and send it after each reconnection, until `ack` comes."""

    type: Literal["result"]
    call_id: Id
    claim: Nonce
    result: Any = None
    attachments: list[WireAttachment] = Field(default_factory=list, max_length=64)
    error: Failure | None = None


class Interrupted(Frame):
    """No result will come for this claim: its page was reloaded, or its tool is gone. Answered by `ack`."""

    type: Literal["interrupted"]
    call_id: Id
    claim: Nonce


class Decide(Frame):
    """Answer an approval. Answered by `decided`. Safe to repeat."""

    type: Literal["decide"]
    id: RequestId
    approval_id: Id
    approved: bool
    digest: str = Field(max_length=128)
    reason: str = Field(default="", max_length=2000)
    remember: bool = False
    arguments: dict[str, Any] | None = Field(default=None, description="With a yes: run these instead.")
    for_thread: bool = Field(default=False, description="With a yes: also allow such calls in this thread.")


class ListThreadGrants(Frame):
    """Ask what is allowed for a whole thread. Answered by `thread_grants`."""

    type: Literal["list_thread_grants"]
    id: RequestId
    thread: str | None = Field(
        default=None, description="Null for all threads, and empty for the default one."
    )


class RevokeGrant(Frame):
    """Take back a yes. Answered by `decided`. Safe to repeat."""

    type: Literal["revoke_grant"]
    id: RequestId
    approval_id: Id


class ListConsents(Frame):
    """Ask what this user has allowed. Answered by `consents`."""

    type: Literal["list_consents"]
    id: RequestId


class RevokeConsent(Frame):
    """Withdraw one category, or all of them. Answered by `consents`."""

    type: Literal["revoke_consent"]
    id: RequestId
    category: str | None = None


class FollowChat(Frame):
    """Get a thread's feed, for the rest of this connection. Answered by `following`."""

    type: Literal["follow_chat"]
    id: RequestId
    cursor: str | None = Field(default=None, description="The last event's cursor. With none, a snapshot.")
    thread: ThreadName = ""


class UnfollowChat(Frame):
    """Stop getting a thread's feed. Answered by `done`."""

    type: Literal["unfollow_chat"]
    id: RequestId
    thread: ThreadName = ""


class SendMessage(Frame):
    """Start a run. Answered by `run`. With a `key`, safe to repeat."""

    type: Literal["send_message"]
    id: RequestId
    text: str
    key: str | None = None
    agent: str = "default"
    context: dict[str, Any] | None = None
    interrupt: bool = Field(default=False, description="First cancel the thread's open runs.")
    thread: ThreadName = ""
    files: list[WireAttachment] | None = Field(default=None, max_length=64)
    message_id: str | None = Field(default=None, description="The sender's own id for the message.")
    replaces: str | None = Field(
        default=None, description="A user's message to take back, with all after it."
    )


class Regenerate(Frame):
    """Take back an answer, and start a run that answers again. Answered by `run`. With a `key`, safe to repeat."""

    type: Literal["regenerate"]
    id: RequestId
    thread: ThreadName = ""
    message_id: str | None = Field(default=None, description="A message of that turn. By default the last.")
    key: str | None = None
    agent: str | None = None
    context: dict[str, Any] | None = None


class ListMessages(Frame):
    """Ask for the messages before a cursor, or else the newest. Answered by `messages`."""

    type: Literal["list_messages"]
    id: RequestId
    thread: ThreadName = ""
    cursor: str | None = None
    limit: int = 100


class ReadFile(Frame):
    """Answered by `file`."""

    type: Literal["read_file"]
    id: RequestId
    thread: ThreadName = ""
    file_id: Id


class ListThreads(Frame):
    """Answered by `threads`."""

    type: Literal["list_threads"]
    id: RequestId
    cursor: str | None = None
    limit: int = 100
    watch: bool = Field(default=False, description="Send one `threads_changed` when the list next changes.")


class RenameThread(Frame):
    """Answered by `done`."""

    type: Literal["rename_thread"]
    id: RequestId
    thread: ThreadName
    title: str


class DeleteThread(Frame):
    """Answered by `done`. Safe to repeat."""

    type: Literal["delete_thread"]
    id: RequestId
    thread: ThreadName


class ReadRun(Frame):
    """Answered by `run`."""

    type: Literal["read_run"]
    id: RequestId
    run_id: Id


class CancelRun(Frame):
    """Cancel a run and its open calls. Answered by `run`. Safe to repeat."""

    type: Literal["cancel_run"]
    id: RequestId
    run_id: Id


ClientFrame = Annotated[
    Hello
    | Auth
    | Declare
    | SetContext
    | Focus
    | AddLabel
    | Visibility
    | Claim
    | Report
    | Result
    | Interrupted
    | Decide
    | ListThreadGrants
    | RevokeGrant
    | ListConsents
    | FollowChat
    | UnfollowChat
    | SendMessage
    | Regenerate
    | ListMessages
    | ReadFile
    | ListThreads
    | RenameThread
    | DeleteThread
    | ReadRun
    | CancelRun
    | RevokeConsent,
    Field(discriminator="type"),
]


# From the gateway.


class RefusedTool(Frame):
    name: str
    code: Literal["invalid_tool", "reserved_name", "too_many_tools", "forbidden"]
    message: str


class WireLimits(Frame):
    result_bytes: int = Field(description="A result's JSON in UTF-8, plus its attachments before base64.")
    message_bytes: int = Field(description="One message. Split a batch of frames to stay under it.")
    depth: int


class Welcome(Frame):
    """The answer to `hello`. Its tools are declared, but for those in `refused`."""

    type: Literal["welcome"]
    protocol: int
    client: str = Field(description="The client's id: a new one if a connected client has the one asked for.")
    tenant: str | None = Field(default=None, description="Null for the default tenant.")
    session: str
    user: str
    scopes: list[str]
    refused: list[RefusedTool]
    limits: WireLimits
    heartbeat_ms: int = Field(description="Reconnect after more than twice this with no frame.")
    visible_heartbeat_ms: int | None = Field(
        default=None, description="The longest gap between frames while the client is visible."
    )


class Declared(Frame):
    """The answer to `declare`. A refused tool is not declared, and neither is what it was to replace."""

    type: Literal["declared"]
    id: RequestId
    refused: list[RefusedTool]


class Offer(Frame):
    """A call that this client may claim. It can come more than once."""

    type: Literal["offer"]
    call_id: str
    tool: str


class Start(Frame):
    """Run the handler, unless this call is already running here or its result awaits `ack`.

    Unless `direct` is set, run it only if `claim` is the nonce that this instance is waiting on.
    """

    type: Literal["start"]
    call_id: str
    claim: str
    tool: str
    arguments: dict[str, Any]
    caller: str
    timeout_ms: int = Field(description="How long the call had left when this was sent.")
    direct: bool = Field(description="A retry-safe call, started with no offer or claim.")
    cancelled: bool = Field(default=False, description="Do not run it: report `handler_cancelled`.")
    traceparent: str | None = Field(default=None, description="W3C trace context, if the caller traces.")


class Refused(Frame):
    """The claim did not win. Forget it; if the call is offered again, make a new one."""

    type: Literal["refused"]
    call_id: str
    claim: str
    reason: str


class Cancel(Frame):
    """The call was cancelled, or has ended without this client. Signal the handler, and still report."""

    type: Literal["cancel"]
    call_id: str


class Ack(Frame):
    """The answer to `result` or `interrupted`. Forget the call, whatever the verdict, unless it is `held`.

    `held`: the instance that made the claim still counts as connected. It is a twin tab, or this tab before
    its reload. Try again for a few seconds.
    """

    type: Literal["ack"]
    call_id: str
    verdict: Literal["accepted", "duplicate", "late", "stale_claim", "unknown_call", "held"]


class ApprovalOpened(Frame):
    """An approval that this user can answer. It comes again after a reconnection."""

    type: Literal["approval"]
    approval: Approval


class ApprovalClosed(Frame):
    """The approval needs no answer any more."""

    type: Literal["approval_closed"]
    approval_id: str
    state: ApprovalState


class OpenApprovals(Frame):
    """Sent after `welcome` to a client that may approve. Any approval that is not listed has closed."""

    type: Literal["open_approvals"]
    approval_ids: list[str]


class Decided(Frame):
    """The answer to `decide` and `revoke_grant`."""

    type: Literal["decided"]
    id: RequestId
    decision: Decision


class ThreadGrants(Frame):
    """The answer to `list_thread_grants`, oldest first."""

    type: Literal["thread_grants"]
    id: RequestId
    grants: list[ThreadGrant]


class Consents(Frame):
    """What this user now allows without being asked."""

    type: Literal["consents"]
    id: RequestId
    consents: list[RememberedConsent]


class Following(Frame):
    """The answer to `follow_chat`. It comes before the thread's first `chat` frame."""

    type: Literal["following"]
    id: RequestId
    file_bytes: int = Field(description="What the files of one message may have together, before base64.")


class ChatEvents(Frame):
    """The next events of a thread, in order, with none left out or repeated."""

    type: Literal["chat"]
    thread: ThreadName = ""
    events: list[ChatEvent]


class Messages(Frame):
    type: Literal["messages"]
    id: RequestId
    page: MessagePage


class FileContents(Frame):
    type: Literal["file"]
    id: RequestId
    file: WireAttachment


class Threads(Frame):
    type: Literal["threads"]
    id: RequestId
    page: ThreadPage


class ThreadsChanged(Frame):
    """The threads may have changed since a `list_threads` with `watch` on this connection."""

    type: Literal["threads_changed"]


class Done(Frame):
    """The request has taken effect. A follower has had the thread's feed up to now."""

    type: Literal["done"]
    id: RequestId


class RunStatus(Frame):
    """The answer to a request about a run. A follower has had its thread's feed up to now."""

    type: Literal["run"]
    id: RequestId
    run: Run


class Renew(Frame):
    """The token is about to expire. Get a new one and send `auth`."""

    type: Literal["renew"]
    expires_in_ms: int


class Heartbeat(Frame):
    """The gateway is still there. Needs no answer."""

    type: Literal["heartbeat"]


class Error(Frame):
    """One frame was refused. The connection stays open."""

    type: Literal["error"]
    code: str
    message: str
    retryable: bool
    id: RequestId | None = None
    call_id: str | None = None
    retry_after_ms: int | None = None


class Goodbye(Frame):
    """The gateway is closing the connection.

    `retry` says what helps: connecting again (to the next gateway, if there are several), a new token
    first, or nothing.
    """

    type: Literal["goodbye"]
    code: str
    message: str
    retry: Literal["reconnect", "new_token", "never"]
    retry_after_ms: int = 0


GatewayFrame = Annotated[
    Welcome
    | Declared
    | Offer
    | Start
    | Refused
    | Cancel
    | Ack
    | ApprovalOpened
    | ApprovalClosed
    | OpenApprovals
    | Decided
    | ThreadGrants
    | Consents
    | Following
    | ChatEvents
    | Messages
    | FileContents
    | Threads
    | ThreadsChanged
    | Done
    | RunStatus
    | Renew
    | Heartbeat
    | Error
    | Goodbye,
    Field(discriminator="type"),
]

CLIENT_FRAME: TypeAdapter[ClientFrame] = TypeAdapter(ClientFrame)
GATEWAY_FRAME: TypeAdapter[GatewayFrame] = TypeAdapter(GatewayFrame)
