"""Starts pytest-xdist's workers as forks, so that the tests' libraries are imported once, whatever their number."""

import os
import sys

from execnet import gateway_io
from execnet.gateway_base import Popen2IO

from tests.harness import forks

_PLUGINS = ("pytest_asyncio", "xdist")
"""pytest rewrites a plugin's assertions, and so must be the first to import it."""


def fork_workers(config):
    """Call it in the controller, before it starts them."""
    preload = [each for each in forks.libraries(_files(config)) if not each.startswith(_PLUGINS)]
    spawn = gateway_io.create_io

    def create_io(spec, execmodel):
        return _Worker(preload, execmodel) if spec.popen and not spec.python else spawn(spec, execmodel)

    gateway_io.create_io = create_io


def _files(config):
    """The test files that were asked for, and the conftest.py beside each."""
    paths = [config.invocation_params.dir / each.partition("::")[0] for each in config.args]
    files = [file for path in paths for file in (*path.glob("test_*.py"), *path.glob("*/test_*.py"), path)]
    files += [forks.ROOT / "tests/conftest.py", *(each.parent / "conftest.py" for each in files)]
    return tuple(each for each in dict.fromkeys(files) if each.suffix == ".py" and each.exists())


class _Worker(Popen2IO):
    """What execnet uses of its `Popen2IOMaster`."""

    def __init__(self, preload, execmodel):
        (stdin, to_worker), (from_worker, stdout) = os.pipe(), os.pipe()
        command = [sys.executable, "-c", gateway_io.popen_bootstrapline]
        process = forks.fork(
            command, preload, [stdin, stdout, 2], cwd=os.getcwd(), env=dict(os.environ), shares_server=True
        )
        os.close(stdin)
        os.close(stdout)
        super().__init__(open(to_worker, "wb"), open(from_worker, "rb"), execmodel)  # noqa: SIM115
        self.wait, self.kill = process.wait, process.kill
