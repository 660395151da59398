"""What a gateway needs to send webhooks."""

from farcall.webhooks.messages import URGENT, Message, WebhookType
from farcall.webhooks.outbox import Failure
