"""What OpenAI, Anthropic and Gemini refuse in tools and images, in about their own words.

The rules come from their documentation and from errors that people have reported, not from a live provider.
Where a provider's endpoints differ, the stricter one counts: Azure for OpenAI, and for Gemini both its own
API and Vertex, with the schema as `parameters`. OpenAI's are those without `strict`.

Two older refusals by Gemini are left out, since later reports have both accepted: an object with no
properties, and a schema with no type, which stands for any value.
"""

import json
import re
from functools import lru_cache
from io import BytesIO

from jsonschema import Draft202012Validator
from PIL import Image

PROVIDERS = ("openai", "anthropic", "gemini")
_MB = 1024 * 1024
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)


def tool_mistake(provider, name, description, schema, index=0):
    """Why the provider refuses a request whose tool number `index` is this one, or None."""
    rules = {"openai": _openai_tool, "anthropic": _anthropic_tool, "gemini": _gemini_tool}[provider]
    return next(rules(name, description or "", schema, index), None)


def image_mistake(provider, images):
    """Why the provider refuses a request with these (media type, bytes), or None."""
    rules = {"openai": _openai_images, "anthropic": _anthropic_images, "gemini": _gemini_images}[provider]
    return next(rules(images), None)


@lru_cache(1024)  # Each request to a model repeats all its tools.
def _schema_errors(text):
    return [error.message for error in _META.iter_errors(json.loads(text))]


def _walk(schema, path=()):
    """Every subschema that is an object, with its path."""
    if not isinstance(schema, dict):
        return
    yield path, schema
    for word, value in schema.items():
        if word in ("properties", "patternProperties", "$defs", "definitions") and isinstance(value, dict):
            for key, each in value.items():
                yield from _walk(each, (*path, word, key))
        elif word in ("anyOf", "oneOf", "allOf", "prefixItems", "items") and isinstance(value, list):
            for key, each in enumerate(value):
                yield from _walk(each, (*path, word, str(key)))
        elif word in (
            "items",
            "additionalProperties",
            "propertyNames",
            "contains",
            "not",
            "if",
            "then",
            "else",
        ):
            yield from _walk(value, (*path, word))


def _openai_tool(name, description, schema, index):
    field = f"Invalid 'tools[{index}].function"
    too_long = (
        "string too long. Expected a string with maximum length {}, but got a string with length {} instead."
    )
    if not re.fullmatch(r"[a-zA-Z0-9_-]+", name):
        yield (
            f"{field}.name': string does not match pattern. "
            "Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'."
        )
    if len(name) > 64:
        yield f"{field}.name': {too_long.format(64, len(name))}"
    if len(description) > 1024:
        yield f"{field}.description': {too_long.format(1024, len(description))}"
    invalid = f"Invalid schema for function '{name}':"
    if schema.get("type") != "object":
        yield f"""{invalid} schema must be a JSON Schema of 'type: "object"', got 'type: "{schema.get("type")}"'."""
    if schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "const", "not"}:
        yield (
            f"{invalid} schema must have type 'object' and not have "
            "'oneOf'/'anyOf'/'allOf'/'enum'/'const'/'not' at the top level."
        )
    for message in _schema_errors(json.dumps(schema)):
        yield f"{invalid} {message}."
    if "properties" not in schema:
        yield f"{invalid} In context=(), object schema missing properties."
    for path, each in _walk(schema):
        types = each.get("type", [])
        if "array" in ([types] if isinstance(types, str) else types):
            if "items" not in each:
                yield f"{invalid} In context={path}, array schema missing items."
            elif not isinstance(each["items"], dict):
                yield f"{invalid} In context={path}, array schema items is not an object."
        pattern = each.get("pattern", "")
        if re.search(r"\(\?<?[=!]", pattern):  # This one does not say which tool.
            where = ".".join(("$", *path, "pattern"))
            yield f"Invalid JSON schema: regex lookaround is not supported. Found at {where}."
        if re.search(r"\\[pP]\{|\(\?<\w", pattern):
            yield f"{invalid} {pattern!r} is not a 'regex'."


def _anthropic_tool(name, description, schema, index):
    field = f"tools.{index}.custom"
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name):
        yield f"{field}.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'"
    if "type" not in schema:
        yield f"{field}.input_schema.type: Field required"
    if schema.get("type") != "object":
        yield f"{field}.input_schema.type: Input should be 'object'"
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        yield f"{field}.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level"
    if _schema_errors(json.dumps(schema)):
        yield (
            f"{field}.input_schema: JSON schema is invalid. "
            "It must match JSON Schema draft 2020-12 (https://json-schema.org/draft/2020-12)."
        )
    for _, each in _walk(schema):
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in each.get("properties", ())):
            yield f"{field}.input_schema.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{{1,64}}$'"
        if any(type(value) is int and abs(value) >= 2**63 - 1 for value in each.values()):
            yield f"{field}.input_schema: int too big to convert"


_GEMINI_COUNTS = {"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"}
_GEMINI_FIELDS = {"type", "format", "title", "description", "nullable", "enum", "properties", "required"}
_GEMINI_FIELDS |= {
    "pattern",
    "example",
    "anyOf",
    "propertyOrdering",
    "default",
    "items",
    "minimum",
    "maximum",
}
_GEMINI_FIELDS |= _GEMINI_COUNTS


def _gemini_tool(name, description, schema, index):
    declaration = f"tools[0].function_declarations[{index}]"
    if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}", name):
        yield (
            f"* GenerateContentRequest.{declaration}.name: Invalid function name. Must start with a letter or an "
            "underscore. Must be alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), or dashes (-), "
            "with a maximum length of 64."
        )
    yield from _gemini_schema(name, schema, f"{declaration}.parameters", 1)
    if schema.get("type") != "object":
        yield (
            f"Unable to submit request because `{name}` functionDeclaration parameters schema "
            "should be of type OBJECT."
        )


def _gemini_schema(name, schema, at, depth):
    field = f"* GenerateContentRequest.{at}"
    if depth > 32:
        yield f"FunctionDeclaration '{name}' in the request exceeds the maximum allowed nesting depth."
    if not isinstance(schema, dict):
        yield f"Invalid value at '{at}' (google.ai.generativelanguage.v1beta.Schema), {json.dumps(schema)}"
        return
    for word, value in schema.items():
        unknown = f"Invalid JSON payload received. Unknown name \"{word}\" at '{at}':"
        if word not in _GEMINI_FIELDS:
            yield f"{unknown} Cannot find field."
        if word in ("type", "items") and isinstance(value, list):
            yield f"{unknown} Proto field is not repeating, cannot start list."
        if word in _GEMINI_COUNTS and value >= 2**63:
            yield f"Invalid value at '{at}.{word}' (TYPE_INT64), {value}"
    kind = schema.get("type")
    if "anyOf" in schema and len(schema) > 1:
        yield (
            f"Unable to submit request because `{name}` functionDeclaration `{at.split('.', 2)[2]}` schema "
            "specified other fields alongside any_of. When using any_of, it must be the only field set."
        )
    for n, value in enumerate(schema.get("enum", ())):
        if not isinstance(value, str):
            yield f"Invalid value at '{at}.enum[{n}]' (TYPE_STRING), {json.dumps(value)}"
        if value == "":
            yield f"{field}.enum[{n}]: cannot be empty"
    for word, only in {
        "enum": "string",
        "properties": "object",
        "required": "object",
        "items": "array",
    }.items():
        if word in schema and kind != only:
            yield f"{field}.{word}: only allowed for {only.upper()} type"
    if kind == "string" and schema.get("format", "enum") not in ("enum", "date-time"):
        yield f"{field}.format: only 'enum' and 'date-time' are supported for STRING type"
    if kind == "array" and "items" not in schema:
        yield f"{field}.items: missing field."
    for n, key in enumerate(schema.get("required", ())):
        if key not in schema.get("properties", ()):
            yield f"{field}.required[{n}]: property is not defined"
    for key, each in schema.get("properties", {}).items():
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}", key):  # Published, so in the manual's words.
            yield (
                f"{field}.properties[{key}]: Parameter names must start with a letter or an underscore and must "
                "only contain chars a-z, A-Z, 0-9, or underscores with a maximum length of 64."
            )
        yield from _gemini_schema(name, each, f"{at}.properties[{key}]", depth + 1)
    for n, each in enumerate(schema.get("anyOf", ())):
        yield from _gemini_schema(name, each, f"{at}.any_of[{n}]", depth + 1)
    if "items" in schema:
        yield from _gemini_schema(name, schema["items"], f"{at}.items", depth + 1)


def _decoded(data):
    try:
        image = Image.open(BytesIO(data))
        image.load()
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return None
    return image


def _as_base64(data):
    return (len(data) + 2) // 3 * 4


def _openai_images(images):
    if len(images) > 500:
        yield "Too many images in request. Max is 500."
    if (total := sum(len(data) for _, data in images)) > 50 * _MB:
        yield f"Total image size is {total / _MB:.2f}MB, which exceeds the allowed limit of 50MB."
    for media_type, data in images:
        if not media_type.startswith("image/"):
            yield "Invalid MIME type. Only image types are supported."
        image = _decoded(data) if len(data) <= 20 * _MB else None
        kind = image and image.format
        if kind not in ("PNG", "JPEG", "GIF", "WEBP") or (kind == "GIF" and image.is_animated):
            yield (
                "You uploaded an unsupported image. Please make sure your image is below 20 MB in size and is "
                "of one the following formats: ['png', 'jpeg', 'gif', 'webp']."
            )


def _anthropic_images(images):
    if len(images) > 100:
        yield f"too much media: 0 document pages + {len(images)} images > 100"
    if sum(_as_base64(data) for _, data in images) > 32 * _MB:
        yield "Request exceeds the maximum size"
    side, requests = (2000, " for many-image requests") if len(images) > 20 else (8000, "")
    for n, (media_type, data) in enumerate(images):
        field = f"messages.0.content.{n}.image.source.base64"
        if media_type not in ("image/jpeg", "image/png", "image/gif", "image/webp"):
            yield f"{field}.media_type: Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'"
        if _as_base64(data) > 5 * _MB:
            yield f"{field}: image exceeds 5 MB maximum: {_as_base64(data)} bytes > {5 * _MB} bytes"
        if (image := _decoded(data)) is None:
            yield "Could not process image"
        elif image.get_format_mimetype() != media_type:
            yield f"{field}.data: Image does not match the provided media type {media_type}"
        elif max(image.size) > side:
            yield f"{field}.data: At least one of the image dimensions exceed max allowed size{requests}: {side} pixels"


def _gemini_images(images):
    if len(images) > 3000:
        yield f"Unable to submit request because it has {len(images)} images but the model only supports up to 3000."
    if sum(_as_base64(data) for _, data in images) > 20 * _MB:
        yield f"Request payload size exceeds the limit: {20 * _MB} bytes."
    for media_type, data in images:
        if media_type not in ("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif"):
            yield f"Unsupported MIME type: {media_type}"
        if _decoded(data) is None:
            yield "Unable to process input image. Please retry or report in the troubleshooting guide."
