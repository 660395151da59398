"""What a transport or a protocol needs to serve clients."""

from farcall.calls.aliases import Alias
from farcall.calls.calls import StillOpen
from farcall.calls.waiting import failed_wait
from farcall.clients.connected import ClientIdentity
from farcall.clients.request_client import Handed, RequestClient
from farcall.model import wire
from farcall.model.digest import call_digest
from farcall.model.wire import ApprovalOpened, Failure, OpenApprovals, WireAttachment
from farcall.sessions.views import View
