"""Runs one role of one peer: ROLE SETUP [INDEX]."""

import gc
import sys
from importlib import import_module
from inspect import iscoroutinefunction

import uvloop

from benchmarks.workload import Setup

setup = Setup.model_validate_json(sys.argv[2])
role = getattr(import_module(f"benchmarks.peers.with_{setup.workload.peer}"), sys.argv[1])
if iscoroutinefunction(role):
    # Every peer's own programs get the same help. farcall's gateway is left as it ships.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    uvloop.run(role(setup, *map(int, sys.argv[3:])))
else:
    role(setup, *map(int, sys.argv[3:]))
