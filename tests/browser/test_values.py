"""Whatever a handler returns or throws, the caller gets a true outcome, and the next call works."""

import asyncio
import hashlib
import json

import pytest

RETURNED = {
    "undefined": None,
    "null": None,
    '""': "",
    "0": 0,
    "false": False,
    "[]": [],
    "{}": {},
    "[2 ** 53 - 1, 2 ** 60, 2 ** 64]": [2**53 - 1, 1152921504606847000, 2.0**64],
    "{ a: undefined, b: [undefined] }": {"b": [None]},
    "new Date(0)": "1970-01-01T00:00:00.000Z",
    "new (class { x = 1 })()": {"x": 1},
    r'{ ["k\udc00"]: "😀".slice(0, 1) + "😀\\ud800" }': {"k\ufffd": "\ufffd😀\\ud800"},
    "JSON.parse('['.repeat(64) + ']'.repeat(64))": json.loads("[" * 64 + "]" * 64),
}
NOT_ENCODABLE = {
    "NaN": "NaN",
    "{ speed: -Infinity }": "speed",
    "[1n]": "BigInt",
    "(() => { const a = {}; return (a.a = a); })()": "circular",
    "new Map([[1, 2]])": "Map",
    "new Uint8Array(2)": "Uint8Array",
    "document.body": "HTMLBodyElement",
    "() => {}": "Function",
    "{ get broken() { throw new Error('no getter') } }": "no getter",
    "JSON.parse('['.repeat(65) + ']'.repeat(65))": "64",
}
THROWN = {
    '"just text"': "just text",
    "{ status: 418 }": "418",
    "undefined": "undefined",
    "null": "null",
    "Symbol('odd')": "odd",
    "Object.assign(Object.create(null), { n: 1n })": "No message",
    r'new Error("x" + "😀".repeat(5000))': "x😀",
}


@pytest.fixture
async def evaluate(stack, site, transport):
    dispatcher = await stack.dispatcher()
    page = await site.open(await site.gateway(), transport)

    async def evaluate(body, **options):
        return await dispatcher.call(stack.session, "evaluate", {"body": body}, **options)

    evaluate.page = page
    return evaluate


async def test_values_stay_distinct_or_fail_with_the_cause(stack, site, evaluate):
    dispatcher = await stack.dispatcher()
    for arguments in ({"n": float("nan")}, '{"n": Infinity}'):
        assert (await dispatcher.call(stack.session, "effect", arguments)).status == "invalid"
    for source, cause in NOT_ENCODABLE.items():
        outcome = await evaluate(f"return {source}")
        assert (outcome.status, outcome.reason) == ("failed", "result_not_encodable"), source
        assert cause in outcome.message
    for source, message in THROWN.items():
        outcome = await evaluate(f"throw {source}")
        assert (outcome.status, outcome.reason) == ("failed", "handler_error"), source
        assert message in outcome.message
    for source, value in RETURNED.items():
        outcome = await evaluate(f"return {source}")
        assert (outcome.status, repr(outcome.result)) == ("succeeded", repr(value)), source
        assert outcome.for_model()
    assert (site.effects(), site.found("error")) == (0, [])


async def test_a_png_keeps_its_bytes_and_one_byte_too_many_fails(evaluate):
    outcome = await evaluate("""return (async () => {
        const canvas = new OffscreenCanvas(900, 900);
        const pixels = new ImageData(900, 900);
        pixels.data.forEach((_, at) => (pixels.data[at] = Math.random() * 256));
        canvas.getContext("2d").putImageData(pixels, 0, 0);
        const png = await canvas.convertToBlob();
        call.attach(png);
        return [...new Uint8Array(await crypto.subtle.digest("SHA-256", await png.arrayBuffer()))];
    })()""")
    [png] = outcome.attachments
    assert len(png.data) > 2_000_000
    assert (png.media_type, hashlib.sha256(png.data).digest()) == ("image/png", bytes(outcome.result))

    room = 8 * 1024 * 1024 - len("null")
    assert len((await evaluate(f"return new Blob([new Uint8Array({room})])")).attachments[0].data) == room
    outcome = await evaluate(f"return new Blob([new Uint8Array({room + 1})])")
    assert (outcome.status, outcome.started, outcome.reason) == ("failed", "yes", "result_too_large")


async def test_a_flood_of_progress_is_thinned_but_ends_on_the_latest(evaluate):
    reports, latest = [], asyncio.Event()

    def note(report):
        reports.append(report)
        if report.progress == 9999:
            latest.set()

    body = """for (let n = 0; n < 10000; n++) call.progress({ progress: n, total: NaN });
        return new Promise((resolve) => (window.finish = resolve))"""
    call = asyncio.create_task(evaluate(body, on_progress=note))
    await latest.wait()
    await evaluate.page.evaluate("finish()")
    assert (await call).status == "succeeded"
    assert len(reports) <= 21
