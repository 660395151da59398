"""`start_device` starts each client on each transport in turn."""

import functools
import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import ClientProcess, Process

HERE = Path(__file__).parent
LANGUAGES = ("python", "javascript")
TRANSPORTS = ("websocket", "sse")


class Device(ClientProcess):
    """A process running device.py or device.mjs."""

    def __init__(self, command, directory, name, urls, transport, token):
        self.directory, self.name = directory, name
        self.give_token(token)
        config = {"directory": str(directory), "name": name, "urls": urls, "transport": transport}
        Process.__init__(self, command, directory / f"{name}.log", {"DEVICE": json.dumps(config)})

    def give_token(self, token):
        """Set what the device's token callback returns."""
        draft = self.directory / "token-draft"
        draft.write_text(token)
        draft.replace(self.directory / f"token-{self.name}")


@functools.cache
def _command(language, program):
    if language == "python":
        return [sys.executable, "-P", HERE / "device.py"]
    command = [program("node"), "--experimental-websocket", "--no-warnings", HERE / "device.mjs"]
    if subprocess.run([*command[:2], "--eval", ""], capture_output=True).returncode:
        pytest.skip("node is older than 20.10")
    return command


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(params=LANGUAGES)
def launch(request, launch_in):
    """`launch(gateways, transport)` is a device that may not have connected yet."""
    return functools.partial(launch_in, request.param)


@pytest.fixture
def launch_in(stack, program):
    devices, numbers = [], itertools.count(1)

    def launch(language, gateways, transport, token=None):
        command = _command(language, program)
        urls, name = [gateway.url for gateway in gateways], f"device-{next(numbers)}"
        token = token or stack.token(scopes=("tools", "approve"))
        devices.append(Device(command, stack.directory, name, urls, transport, token))
        return devices[-1]

    yield launch
    for device in devices:
        device.kill()
        print(device.output)


@pytest.fixture
def start_device(launch, transport):
    async def start(*gateways, token=None):
        device = launch(gateways, transport, token)
        connected = await device.event("connected")
        assert connected["transport"] == transport
        device.id = connected["client"]
        return device

    return start
