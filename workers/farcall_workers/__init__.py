"""Durable agent runs on arq, with the tools of the user's device."""

from farcall_workers._agent import Agent, RunContext, ServerTool
from farcall_workers._scripts.worker import ScriptWorker
from farcall_workers._settings import WorkerSettings
from farcall_workers._worker import Worker

__all__ = ["Agent", "RunContext", "ScriptWorker", "ServerTool", "Worker", "WorkerSettings"]
