"""The npm package, as an application that installs it sees it."""

import json
import shutil
import subprocess

from tests.browser.conftest import PACKAGE

APP = """
import { connect } from "farcall";
import { visibleText } from "farcall/approvals";
import { openChat } from "farcall/chat";
import { useTool } from "farcall/react";

// @ts-expect-error: `url` is required. With no types, this line would compile.
export const wrong = () => connect({});
console.log([connect, visibleText, openChat, useTool].map((each) => typeof each).join());
"""


def test_every_module_of_the_package_has_types_and_loads_in_node(program, node_modules, tmp_path):
    def run(*command, cwd):
        done = subprocess.run(command, cwd=cwd, text=True, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    source, app = tmp_path / "source", tmp_path / "app"
    shutil.copytree(PACKAGE, source, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (source / "node_modules").symlink_to(node_modules)
    run(program("npm"), "pack", "--offline", "--no-update-notifier", cwd=source)
    [packed] = source.glob("*.tgz")
    installed = app / "node_modules" / "farcall"
    installed.mkdir(parents=True)
    run("tar", "-xzf", packed, "--strip-components=1", cwd=installed)
    assert "dependencies" not in json.loads((installed / "package.json").read_text())

    (app / "node_modules" / "react").symlink_to(node_modules / "react")
    (app / "app.mts").write_text(APP)
    run(node_modules / ".bin" / "tsc", "--strict", "--module", "nodenext", "app.mts", cwd=app)
    assert run(program("node"), "app.mjs", cwd=app).strip() == ",".join(["function"] * 4)
