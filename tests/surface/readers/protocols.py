"""What farcall adds to other protocols, and what a script may use. No schema or export lists these."""

from tests.surface.readers.product import matches, private, sources


def facts():
    gateway = sources("farcall_gateway")
    yield from (f"MCP _meta {key}" for key in matches(r'= "(farcall/\w+)"', gateway))
    [outcome] = matches(r"\{OUTCOME: \{(.+)\}\}", gateway)
    yield from (f"MCP outcome member {name}" for name in matches(r'"(\w+)":', outcome))
    yield from (f"request header {name}" for name in matches(r'headers\.get\("(idempotency-key)"', gateway))

    for service, declared in private("farcall", "RUNTIME").items():
        yield from (f"script atp.{service}.{each}" for each in matches(r"^ +(\w.*);$", declared))
    [members] = matches(r"Object\.assign\(this, \{ (.+) \}\)", sources("farcall_workers", suffix=".js"))
    yield from (f"script ToolError.{each.partition(':')[0]}" for each in members.split(", "))
