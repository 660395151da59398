"""The keys of a policy file, and what its conditions can name."""

from farcall import CallRequest
from tests.surface.readers.product import private
from tests.surface.readers.schemas import model_facts


def facts():
    yield from model_facts("file", private("farcall", "PolicySpec").model_json_schema(), sent_by_user=True)

    request = CallRequest(session="s1", tool="tool")
    for name, read in private("farcall", "VARIABLES").items():
        if isinstance(value := read(request), dict):
            yield from (f"condition variable {name}.{field}" for field in value)
    yield from (f"condition variable {name}" for name in private("farcall", "NAMES"))
    for name in (*private("farcall", "FUNCTIONS"), *private("farcall", "MACROS")):
        yield f"condition function {name}"
