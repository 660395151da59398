"""What each public module exports, and every class of farcall's that those exports lead to."""

import inspect
from importlib import import_module
from typing import get_origin

from tests.surface.readers.annotations import Types, is_ours, name_of, value_text
from tests.surface.readers.classes import class_facts
from tests.surface.readers.product import public_modules
from tests.surface.readers.signatures import function_facts


def facts():
    types, exported = Types(), set()
    for module in map(import_module, public_modules()):
        yield f"{module.__name__} is a module"
        for key in _exports(module):
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            yield f"{name} is exported"
            if get_origin(value) is not None or hasattr(value, "__value__"):
                yield from types.facts(name, value)
            elif inspect.isclass(value):
                exported.add(value)
                if name_of(value) != name:
                    yield f"{name} is {name_of(value)}"
            elif inspect.isfunction(value):
                yield from function_facts(name, value, types, bound=False)
            elif key != "__version__":
                yield f"{name} = {value_text(value)}"

    described = set()
    while waiting := (exported | types.named) - described:
        described |= waiting
        for kind in filter(is_ours, waiting):
            yield from class_facts(kind, types, exported)


def _exports(module):
    """With no `__all__`, all that the module defines without an underscore is public."""
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        key
        for key, value in vars(module).items()
        if not key.startswith("_")
        and not inspect.ismodule(value)
        and getattr(value, "__module__", module.__name__) == module.__name__
    ]
