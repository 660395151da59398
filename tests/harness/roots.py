"""Root certificates. Loading them takes each HTTP client, and each Node, up to a tenth of a second."""

import json
import os
import ssl
from pathlib import Path

NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""For a client of plain HTTP, which would otherwise make a context of its own."""

_NAMES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
_SAVED = "TESTS_MACHINE_ROOTS"  # In a variable, since pytest's workers are children too.


def trust_none():
    """For this process and its children. Only a download leaves loopback."""
    machines = {name: os.environ.pop(name) for name in _NAMES if name in os.environ}
    os.environ.setdefault(_SAVED, json.dumps(machines))
    os.environ["SSL_CERT_DIR"] = str(Path(__file__).parent)


def trusting(env):
    """These variables, with the machine's roots again."""
    return {name: value for name, value in env.items() if name not in _NAMES} | json.loads(
        env.get(_SAVED, "{}")
    )
