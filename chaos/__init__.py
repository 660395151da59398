"""Runs farcall as separate processes under seeded faults, and holds what happened to its promises.

See docs/faults.md. Everything listens on loopback, and only processes that a run started are signalled.
"""
