"""What serves runs and executions, in a worker or through a protocol."""

from farcall.base.errors import Fenced
from farcall.executions import discovery, typescript
from farcall.executions.executions import CODE_BYTES, NoWorker, Stored
from farcall.executions.leases import HeldExecution
from farcall.executions.naming import path_of, reachable
from farcall.executions.records import (
    Ended,
    Ending,
    Owner,
    OwnTool,
    Script,
    Service,
    Trace,
    account_of,
)
from farcall.executions.renewal import not_made
from farcall.executions.scripts import REREAD_INTERVAL
from farcall.model.chat_events import ClientCall
from farcall.model.threads import ANY_TOOL, check_thread, repeat_digest
from farcall.runs.chat import DEFAULT_AGENT, MOST_FILES, OpenCall, check_agent
from farcall.runs.history import Entry
from farcall.runs.leases import HeldRun
from farcall.runs.past_calls import PastCall
from farcall.store.keys import queue_key
from farcall.store.redis.discovery import Sentinels
