"""Commands, their arguments and flags, and exit codes."""

import enum
import sys
from typing import get_type_hints
from unittest.mock import patch

import typer

import farcall_cli
from tests.surface.readers.annotations import Types, value_text
from tests.surface.readers.product import private


def facts():
    root = _app()
    yield from _own_facts("farcall", root)
    yield from (f"farcall {flag}" for flag in root.context_settings["help_option_names"])
    for name in root.commands:
        yield from _facts(f"farcall {name}", _app(name).commands[name])
    yield from (f"exit code {each.value}: {each.name.lower()}" for each in private("farcall_cli", "Exit"))


def _app(*words):
    """`main` builds only the command that is asked for."""
    with (
        patch.object(sys, "argv", ["farcall", *words]),
        patch.object(typer.Typer, "__call__", autospec=True) as run,
    ):
        farcall_cli.main()
    return typer.main.get_command(run.call_args.args[0])


def _facts(name, command):
    yield from _own_facts(name, command)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _facts(f"{name} {word}", inner)


def _own_facts(name, command):
    hints = get_type_hints(command.callback) if command.callback else {}
    required, position = [], 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            position += 1
            labels = [f"#{position}"]
        else:
            labels = [*parameter.opts, *parameter.secondary_opts]
        if parameter.required:
            required.append(max(labels, key=len))
        default = parameter.default
        after = "" if default is None else f" = {value_text(default if _is_plain(default) else str(default))}"
        for bound in ("min", "max"):
            if getattr(parameter, bound, None) is not None:
                after += f", {bound} {value_text(getattr(parameter, bound))}"
        hint = hints[parameter.name]
        for label in labels:
            if isinstance(hint, enum.EnumType):
                yield f"{name} {label}: choice{after}"
                yield from (f"{name} {label} may be {value_text(each)}" for each in hint)
            else:
                yield from Types().facts(f"{name} {label}", hint, after)
            if parameter.envvar:
                yield f"{name} {label} reads {parameter.envvar}"
    yield f"{name} requires {', '.join(sorted(required)) or 'nothing'}"


def _is_plain(value):
    return isinstance(value, str | int | float | enum.Enum)
