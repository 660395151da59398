"""A scripted model behind three APIs. It refuses the mistakes that the real ones are known to refuse."""

import json
import re
import uuid
from dataclasses import dataclass, field

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse


@dataclass
class Seen:
    """One request, the same whatever the API."""

    tools: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)
    results: list = field(default_factory=list)
    images: list = field(default_factory=list)
    """As data URLs."""

    @property
    def texts(self):
        return [text for _, text in self.results]

    def read(self, content):
        """The text of some content. Its images are recorded."""
        if not isinstance(content, list):
            return content or ""
        for part in content:
            if part["type"] == "image_url":
                self.images.append(part["image_url"]["url"])
            elif part["type"] == "input_image":
                self.images.append(part["image_url"])
            elif part["type"] == "image":
                self.images.append("data:{media_type};base64,{data}".format(**part["source"]))
        return "".join(part.get("text", "") for part in content)

    def all_answered(self):
        assert self.calls == [id for id, _ in self.results], "each call needs one result, straight after it"


class Provider:
    """Each request takes the next of `steps`, a list of (id, name, arguments). Then it repeats the results."""

    def __init__(self):
        self.steps = []
        self.seen = []
        self.cut_short = False
        self.app = FastAPI()
        for path, read, write in [
            ("chat/completions", _read_chat, _write_chat),
            ("responses", _read_responses, _write_responses),
            ("messages", _read_messages, _write_messages),
        ]:
            self.app.post(f"/v1/{path}")(self._route(read, write))

    def _route(self, read, write):
        async def route(request: Request):
            seen = Seen()
            try:
                read(await request.json(), seen)
                _check(seen)
            except AssertionError as error:
                return JSONResponse({"error": {"message": str(error)}}, 400)
            self.seen.append(seen)
            calls = self.steps.pop(0) if self.steps else []
            calls = await calls() if callable(calls) else calls
            response = {"id": uuid.uuid4().hex, "model": "scripted"} | write(calls, f"Saw {seen.texts}")
            return _cut_short(response) if calls and self.cut_short else response

        return route


def _cut_short(response):
    """It ends just before the last call's arguments."""
    if "choices" in response:
        response["choices"][0]["finish_reason"] = "length"
        response["choices"][0]["message"]["tool_calls"][-1]["function"]["arguments"] = ""
    else:
        response["stop_reason"], response["content"][-1]["input"] = "max_tokens", {}
    return response


def _check(seen):
    seen.all_answered()
    assert all(seen.texts), "empty result"
    for name, schema in seen.tools.items():
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"bad tool name {name}"
        assert schema["type"] == "object" and "properties" in schema, f"{name} must take an object"
        assert not schema.keys() & {"anyOf", "oneOf", "allOf"}, f"{name} has a combinator at the top"
    for url in seen.images:
        assert re.match(r"data:image/(png|jpeg|gif|webp);", url), "unsupported image"


def _tools(seen, tools, field):
    seen.tools = {each["name"]: each[field] for each in tools}
    assert len(seen.tools) == len(tools), "tool names must be unique"
    assert not any(each.get("strict") for each in tools), "strict needs every property required"


def _read_chat(body, seen):
    _tools(seen, [each["function"] for each in body.get("tools", [])], "parameters")
    for message in body["messages"]:
        images, text = len(seen.images), seen.read(message.get("content"))
        if message["role"] == "tool":
            assert len(seen.images) == images, "images are only allowed in user messages"
            seen.results.append((message["tool_call_id"], text))
        else:
            seen.all_answered()
            seen.calls += [each["id"] for each in message.get("tool_calls") or ()]


def _write_chat(calls, text):
    message = {"role": "assistant", "content": None if calls else text}
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {"object": "chat.completion", "created": 1, "choices": [choice]}


def _read_responses(body, seen):
    _tools(seen, body.get("tools", []), "parameters")
    for item in body["input"]:
        if item.get("type") == "function_call":
            seen.calls.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            seen.results.append((item["call_id"], seen.read(item["output"])))
        else:
            seen.read(item["content"])


def _write_responses(calls, text):
    output = [
        {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments in calls
    ] or [
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }
    ]
    output = [each | {"id": uuid.uuid4().hex, "status": "completed"} for each in output]
    return {"object": "response", "created_at": 1, "status": "completed", "output": output}


def _read_messages(body, seen):
    _tools(seen, body.get("tools", []), "input_schema")
    for message in body["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_use":
                seen.calls.append(block["id"])
            elif block["type"] == "tool_result":
                seen.results.append((block["tool_use_id"], seen.read(block["content"])))
            else:
                seen.read([block])
        if message["role"] == "user":
            seen.all_answered()


def _write_messages(calls, text):
    blocks = [
        {"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls
    ]
    return {
        "type": "message",
        "role": "assistant",
        "content": blocks or [{"type": "text", "text": text}],
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }
