"""Each setting, under the class that introduces it, with its variable, default and bounds."""

from importlib import import_module

from pydantic_settings import BaseSettings

from tests.surface.readers.product import public_modules
from tests.surface.readers.schemas import Schema


def facts():
    for module in map(import_module, public_modules()):
        for name in getattr(module, "__all__", ()):
            kind = getattr(module, name)
            if isinstance(kind, type) and issubclass(kind, BaseSettings):
                yield from _facts(name, kind)


def _facts(name, kind):
    document = kind.model_json_schema(by_alias=False)
    schema = Schema(document, sent_by_user=True)
    for key, field in kind.model_fields.items():
        if key in kind.__annotations__ or key not in kind.__base__.model_fields:
            variable = field.validation_alias or kind.model_config["env_prefix"] + key
            yield f"{name}.{key} reads {str(variable).upper()}"
            yield from schema.facts(f"{name}.{key}", document["properties"][key])
    yield f"{name} requires {', '.join(sorted(document.get('required', ()))) or 'nothing'}"
