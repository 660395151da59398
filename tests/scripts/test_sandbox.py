"""What a script can reach, and what stops it."""

import asyncio
import re
from pathlib import Path

import psutil
import pytest

import farcall
from tests.harness import eventually

MIB = 1024 * 1024


@pytest.fixture
def spare_sandboxes():
    """None is handed on, since these tests examine how a sandbox's process was started and what it has used."""
    return False


def sandbox_of(worker):
    return psutil.Process(worker._sandboxes._idle[-1]._process.pid)


def peak_bytes(process):
    if not psutil.LINUX:
        return process.memory_info().rss
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


async def test_typescript_runs_as_the_body_of_an_async_function(run):
    done = await run("""
        interface Point { x: number }
        enum Side { Left = 3 }
        const points: Point[] = [{ x: await Promise.resolve(Side.Left) }];
        console.log("größe", points, undefined);
        return { points, text: "a\\n\\u2028😀", set: new Set([1]), empty: [[], {}] }; // the end
    """)
    assert (done.status, done.logs) == ("completed", ('größe [{"x":3}] undefined',))
    assert done.result == {"points": [{"x": 3}], "text": "a\n\u2028😀", "set": [1], "empty": [[], {}]}
    assert (await run("")).for_model() == "null"


async def test_a_mistake_ends_with_a_status_that_names_it(run):
    for code, status, message in [
        ("const = 1", "parse_error", "Unexpected token"),
        ("throw new TypeError('no')", "failed", "TypeError: no"),
        ("[" * 100_000, "parse_error", "nested too deeply"),
        ("throw null", "failed", "null"),
        ("throw new Error('out of memory')", "failed", "out of memory"),
        ("throw 7", "failed", "7"),
        ("const a = {}; a.a = a; return a", "failed", "circular"),
        ("await new Promise(() => {})", "failed", "nothing will settle"),
        ("const f = () => f() + 1; f()", "failed", "call stack"),
        ("let a = []; for (let i = 0; i < 100; i++) a = [a]; return a", "failed", "nests"),
        ("Object.prototype.toJSON = () => 5", "failed", "changed the built-in"),
        ("await llm.call({ prompt: 'hi' })", "failed", "No client provides the service llm.call"),
    ]:
        done = await run(code)
        assert done.status == status and message in done.message, (code, done)
    with pytest.raises(farcall.InvalidRequest, match="may have 262144 bytes"):
        await run(" " * 262_145)


async def test_a_script_has_no_file_network_or_environment_and_leaves_nothing_behind(run, monkeypatch):
    monkeypatch.setenv("FARCALL_SECRET", "a secret that is long enough to be one")
    done = await run("""
        globalThis.left = Array.prototype.left = 1;
        const names = ["require", "process", "fetch", "std", "os", "Deno", "XMLHttpRequest", "WebSocket"];
        const imports = await Promise.allSettled(["os", "std", "qjs:os", "fs"].map((name) => import(name)));
        return [names.filter((name) => name in globalThis), imports.map((each) => each.status)];
    """)
    assert done.result == [[], ["rejected"] * 4]
    assert (await run("return [typeof left, typeof [].left]")).result == ["undefined", "undefined"]
    await eventually(lambda: not run.worker.busy)
    process = sandbox_of(run.worker)
    assert not [name for name in process.environ() if name.startswith("FARCALL")]
    if psutil.LINUX:
        assert process.rlimit(psutil.RLIMIT_NOFILE) == (0, 0)


@pytest.mark.parametrize(
    "code",
    [
        "for (;;) try { while (true); } catch {}",
        "Array.prototype.indexOf.call({ length: 2 ** 53 - 1 }, 1)",
        "for (;;) await null",
    ],
    ids=["endless loop", "built-in loop", "endless promises"],
)
async def test_a_loop_is_stopped_at_its_cpu_time_and_the_worker_carries_on(run, code):
    await run("")
    await eventually(lambda: not run.worker.busy)
    spent_before = sum(sandbox_of(run.worker).cpu_times()[:2]) + sum(psutil.Process().cpu_times()[2:4])
    done = await run(code, cpu=0.3)
    assert (done.status, done.message) == ("timeout", "The script used its 0.3 s of CPU time.")
    assert sum(psutil.Process().cpu_times()[2:4]) - spent_before < 0.6  # of the child that was reaped
    assert (await run("return 1")).result == 1


async def test_a_bomb_is_stopped_within_its_memory(run):
    await run("")
    await eventually(lambda: not run.worker.busy)
    process = sandbox_of(run.worker)
    if psutil.LINUX:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Forget the peak of its start.
    peak_before = peak_bytes(process)
    for code in [
        "enum E { A0 = 'x', " + ", ".join(f"A{n + 1} = A{n} + A{n}" for n in range(40)) + " }",
        "const a = []; for (;;) a.push(new Array(100_000).fill(1))",
        "const a = []; for (;;) a.push({ n: a.length })",
        "new Array(1e8).fill(0)",
        "let s = 'x'; for (;;) s += s",
        "const a = []; for (;;) a.push('x'.repeat(1e6).toUpperCase())",
        "return 'x'.repeat(5e8).length",
        "const a = []; for (;;) a.push(new Uint8Array(1e6).fill(1))",
        "new Float64Array(2e8).fill(1)",
    ]:
        done = await run(code, memory_bytes=16 * MIB)
        assert done.status == "memory_exceeded" and done.memory_bytes <= 16 * MIB, (code, done)
        await eventually(lambda: not run.worker.busy)
    assert (await run("return new Uint8Array(8e6).fill(1).length", memory_bytes=16 * MIB)).result == 8e6
    # As the kernel saw it. The engine and the compiler each have the limit.
    assert peak_bytes(process) - peak_before <= 32 * MIB


async def test_a_result_that_does_not_fit_ends_the_script_at_once(stack, run):
    await stack.client(tools={"large": lambda arguments, call: "x" * 6_000_000})
    assert (await run("await api.client.large()", memory_bytes=4 * MIB)).status == "memory_exceeded"
    assert (await run("return (await api.client.large()).length")).result == 6_000_000


async def test_output_and_calls_past_their_limits_end_the_script_even_if_it_catches_errors(stack, run):
    made = []
    await stack.client(tools={"count": lambda arguments, call: made.append(1)})
    for code in ["return 'x'.repeat(2e6)", "try { for (;;) console.log('x'.repeat(999)) } catch {}"]:
        assert (await run(code)).status == "output_exceeded"
    assert (await run("try { for (;;) api.client.count() } catch {}", calls=5)).status == "calls_exceeded"
    assert made == []
    assert (await run("for (;;) await api.client.count()", calls=5)).status == "calls_exceeded"
    assert len(made) == 5
    assert (
        await run("for (;;) await new Promise((go) => setTimeout(go))", calls=5)
    ).status == "calls_exceeded"


async def test_cancelling_or_a_deadline_ends_a_busy_script_and_frees_its_slot(stack, script_worker):
    scripts, worker = (await stack.dispatcher()).scripts, await script_worker(script_slots=1, script_cpu=100)
    await worker.warm()
    running = asyncio.create_task(scripts.run("s1", "for (;;);"))
    await eventually(lambda: worker.busy)
    running.cancel()
    await eventually(lambda: not worker.busy)
    assert (await scripts.run("s1", "for (;;);", timeout=0.3)).status == "timeout"
    assert (await scripts.run("s1", "return 2")).result == 2


async def test_with_no_worker_a_script_is_refused_at_once(stack):
    with pytest.raises(farcall.Unavailable, match="No worker runs scripts"):
        await (await stack.dispatcher()).scripts.run("s1", "return 1")
