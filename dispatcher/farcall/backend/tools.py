"""A session's tools under the names that a model is shown. Unlike `models`, it needs no extra."""

from farcall.adapters._bridge import Bridge
