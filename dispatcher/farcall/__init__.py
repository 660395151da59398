"""Await a tool that runs on the user's device: authorized, at most once, with a true outcome."""

from farcall._approvals import Answer, Approval, Decision, RememberedConsent
from farcall._authorization import Authorizer, CallRequest, ResourceMapper, Verdict
from farcall._blocking import BlockingDispatcher
from farcall._chat import Chat
from farcall._chat_events import ChatEvent, Message, MessagePage, Run
from farcall._dispatcher import Dispatcher
from farcall._errors import (
    ExtraMissing,
    FarcallError,
    IncompatibleStore,
    InvalidRequest,
    InvalidTool,
    KeyConflict,
    OutcomeGone,
    Overloaded,
    PolicyError,
    ResourceMapperError,
    StateLost,
    Unavailable,
    UnknownAgent,
    UnknownCall,
    UnknownExecution,
    UnknownRun,
)
from farcall._events import Event, EventPage
from farcall._executions.discovery import ToolMatch
from farcall._executions.records import Execution, ScriptCall
from farcall._executions.scripts import Scripts
from farcall._grants import ApprovalHook
from farcall._lifecycle import Started, Status
from farcall._outcome import Attachment, Outcome, Progress, Receipt
from farcall._policy import Policy
from farcall._settings import Settings
from farcall._tools import Consent, Effect, Tool
from farcall._views import ClientInfo

__all__ = [
    "Answer",
    "Approval",
    "ApprovalHook",
    "Attachment",
    "Authorizer",
    "BlockingDispatcher",
    "CallRequest",
    "Chat",
    "ChatEvent",
    "ClientInfo",
    "Consent",
    "Decision",
    "Dispatcher",
    "Effect",
    "Event",
    "EventPage",
    "Execution",
    "ExtraMissing",
    "FarcallError",
    "IncompatibleStore",
    "InvalidRequest",
    "InvalidTool",
    "KeyConflict",
    "Message",
    "MessagePage",
    "Outcome",
    "OutcomeGone",
    "Overloaded",
    "Policy",
    "PolicyError",
    "Progress",
    "Receipt",
    "RememberedConsent",
    "ResourceMapper",
    "ResourceMapperError",
    "Run",
    "ScriptCall",
    "Scripts",
    "Settings",
    "Started",
    "StateLost",
    "Status",
    "Tool",
    "ToolMatch",
    "Unavailable",
    "UnknownAgent",
    "UnknownCall",
    "UnknownExecution",
    "UnknownRun",
    "Verdict",
]
