"""A JSON Schema as facts about paths. The names of its models and their descriptions do not show."""

import json
from collections.abc import Iterator
from typing import Any

_BOUNDS = (
    *("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems"),
)


def _json(value: Any) -> str:
    return json.dumps(
        int(value) if isinstance(value, float) and value.is_integer() else value, sort_keys=True
    )


class Schema:
    """`document` is where references point. `sent_by_user` says that a new required field would be a break."""

    def __init__(self, document: dict[str, Any], *, sent_by_user: bool) -> None:
        self._document = document
        self._sent_by_user = sent_by_user

    def facts(self, path: str, node: Any, *, optional: bool = False) -> Iterator[str]:
        node = self._resolve(node)
        if "discriminator" in node:
            tag = node["discriminator"]["propertyName"]
            for branch in map(self._resolve, node["oneOf"]):
                yield from self.facts(f"{path}<{branch['properties'][tag]['const']}>", branch)
            return
        branches = [self._resolve(each) for each in node.get("anyOf") or node.get("oneOf") or [node]]
        kinds = " | ".join(sorted({self._kind(each) for each in branches}, key=lambda k: (k == "null", k)))
        default = f" = {_json(node['default'])}" if node.get("default") is not None else ""
        yield f"{path}: {kinds}{default}{', may be absent' if optional and not self._sent_by_user else ''}"
        for branch in branches:
            yield from self._inner_facts(path, branch)

    def _inner_facts(self, path: str, node: dict[str, Any]) -> Iterator[str]:
        for value in [node["const"]] if "const" in node else node.get("enum", ()):
            yield f"{path} may be {_json(value)}"
        required = node.get("required", ())
        for name, field in node.get("properties", {}).items():
            yield from self.facts(f"{path}.{name}", field, optional=name not in required)
        if self._sent_by_user and "properties" in node:
            others = "refuses" if node.get("additionalProperties") is False else "ignores"
            yield f"{path} requires {', '.join(sorted(required)) or 'nothing'}"
            yield f"{path} {others} unknown fields"
        for position, item in enumerate(node.get("prefixItems", ())):
            yield from self.facts(f"{path}[{position}]", item)
        for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
            if isinstance(node.get(keyword), dict) and node[keyword]:
                yield from self.facts(path + step, node[keyword])

    def _kind(self, node: dict[str, Any]) -> str:
        bounds = [f"{name} {_json(node[name])}" for name in _BOUNDS if name in node and self._sent_by_user]
        return node.get("type", "any") + (f" ({', '.join(bounds)})" if bounds else "")

    def _resolve(self, node: Any) -> dict[str, Any]:
        if not isinstance(node, dict):
            return {}
        if "$ref" not in node:
            return node
        target = self._document
        for step in node["$ref"].split("/")[1:]:
            target = target[step]
        return self._resolve(target) | {key: value for key, value in node.items() if key != "$ref"}


def model_facts(path: str, schema: dict[str, Any], *, sent_by_user: bool) -> Iterator[str]:
    """For a schema that holds its own definitions."""
    return Schema(schema, sent_by_user=sent_by_user).facts(path, schema)
