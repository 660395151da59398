"""The client protocol: its version, its frames in both directions, and the tool declarations in them."""

from tests.surface.readers.product import private
from tests.surface.readers.schemas import model_facts


def facts():
    def wire(name):
        return private("farcall", name)

    yield f"protocol {wire('PROTOCOL')}"
    yield from model_facts("client", wire("CLIENT_FRAME").json_schema(), sent_by_user=True)
    yield from model_facts("gateway", wire("GATEWAY_FRAME").json_schema(), sent_by_user=False)
    yield from model_facts("declaration", wire("ToolDeclaration").model_json_schema(), sent_by_user=True)
