"""One scene, on a new Redis with new processes. Every wait is bounded, since a scene may stall them all."""

import secrets
from contextlib import ExitStack

from pydantic import BaseModel

from benchmarks.fairness import Setup
from benchmarks.fairness.scenes import SCENES
from benchmarks.processes import Role, wait_for_port
from benchmarks.redis_servers import new_redis
from tests.harness import free_port

_PATIENCE = 90


class Result(BaseModel):
    latencies_ms: list[float] = []
    """The quiet session's. One that was given up counts with the time that it had taken."""
    failed: int = 0
    """How many of those were given up, or did not succeed."""
    noise: dict[str, int] = {}
    """What came of the noisy session's attempts. It shows whether the scene did what it says."""


def run_scene(name: str, seconds: float) -> Result:
    scene, secret = SCENES[name], secrets.token_hex(32)
    with ExitStack() as stack:
        redis = stack.enter_context(new_redis())
        env = {"FARCALL_REDIS_URL": redis.url, "FARCALL_SECRET": secret}
        webhook_port = free_port()
        if scene.webhooks:
            env["FARCALL_WEBHOOK_URL"] = f"http://127.0.0.1:{webhook_port}/"
            env["FARCALL_WEBHOOK_SECRET"] = f"whsec_{secret}"

        def farcall(*arguments: object) -> Role:
            return stack.enter_context(Role("-m", "farcall_cli", *arguments, "--log-level", "error", env=env))

        ports = [free_port() for _ in range(1 + scene.spare_gateway)]
        _, *spares = [farcall("gateway", "--port", port) for port in ports]
        if scene.worker:
            farcall("worker", "--scripts")
        if scene.agent:
            farcall("worker", "--agents", "benchmarks.fairness.agent:AGENT")
        spare_pid = spares[0].pid if spares else None
        setup = Setup(
            scene=name,
            redis_url=redis.url,
            secret=secret,
            ports=ports,
            spare_pid=spare_pid,
            webhook_port=webhook_port,
        )
        quiet, noisy = (
            stack.enter_context(Role("-m", f"benchmarks.fairness.{role}", setup.model_dump_json()))
            for role in ("quiet", "noisy")
        )
        for port in ports:
            wait_for_port(port)
        quiet.ask("warm up", _PATIENCE)
        try:
            noisy.ask("prepare", _PATIENCE)
        except TimeoutError:
            return Result()
        quiet.tell(seconds)
        noisy.tell("begin")
        return Result(**quiet.hear(seconds + _PATIENCE), noise=noisy.ask("report", _PATIENCE))
