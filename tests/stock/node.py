"""Where the stock Node clients, and a Node that can run them, are."""

import functools
import shutil
import subprocess
from pathlib import Path

import pytest

STOCK = Path(__file__).parent


@functools.cache
def _major(node):
    return int(subprocess.check_output([node, "-p", "parseInt(process.versions.node)"]))


def node(at_least=20):
    """The path of a Node this new. The test is skipped if there is none, or the clients are not installed."""
    if not (STOCK / "node_modules").exists():
        pytest.skip("run `make stock-node`")
    for path in (shutil.which("node", path=STOCK / ".node" / "bin"), shutil.which("node")):
        if path and _major(path) >= at_least:
            return path
    return pytest.skip(f"Node {at_least} is neither on PATH nor in tests/stock/.node")
