"""What the routes for links and inboxes need."""

from farcall.approvals.listing import Approver, Scan, Standing
from farcall.model.records import ApprovalRecord
