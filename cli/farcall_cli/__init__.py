"""The `farcall` command: the one place that joins the parts."""

from farcall_cli._main import main

__all__ = ["main"]
