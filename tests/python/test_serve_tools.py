"""Tool calls, reasoning, JSON answers and images, through `heddle serve`."""

import base64
import io
import json
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import openai
import pytest
from PIL import Image
from serving import END_THINK, EOS, HELLO, THINK, Served, allowed_tools, save_chat_model, serve
from templates import FAMILIES, SMALL, template
from transformers import PreTrainedTokenizerFast

# A model with random weights comes to an end only where every value is short.
SCHEMA = {
    "type": "object",
    "properties": {
        "unit": {"enum": ["1", "°C"]},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "place": {"$ref": "#/$defs/place"},
        "metric": {"type": ["boolean", "null"]},
    },
    "required": ["unit", "days", "place"],
    "additionalProperties": False,
    "$defs": {"place": {"type": "array", "items": {"enum": ["a", 2]}, "maxItems": 2}},
}
NOTHING = {"type": "object", "additionalProperties": False}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "now"}},
]
NO_THOUGHT = {str(THINK): -100, str(ord("h")): -100}
WEATHER = {"type": "function", "function": {"name": "weather"}}
PLAIN = "{% for m in messages %}{{ m.role + ':' + m.content }};{% endfor %}"
SCRIPTS = {
    "<calls>": [
        *["<think>", "\nWhich ", "city?\n", "</think>", "\n\nI'll ask.\n<tool_", 'call>\n{"na'],
        *['me": "weather", "arguments": {"days"', ": 2}}\n</tool_", "call>\n<tool_call>"],
        '{"name": "now"}</tool_call>',
    ],
    "<wrong>": ["Asking. ", "<tool_call>", '\n{"name": "weather", "arguments": {}}\n</tool_call>'],
    "<prose>": ["No <tool", " is needed."],
    "<broken>": ['<tool_call>{"name": ', "now}</tool_call>"],
}


def calls_of(message: Any) -> list[tuple[str, Any]]:
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Served]:
    folder = tmp_path_factory.mktemp("model")
    save_chat_model(folder, SMALL["thinking"] + "{{ cue }}", SCRIPTS)
    with serve(folder, "--max-decoded-pixels", 1000) as server:
        yield server


@pytest.mark.parametrize("streams", [False, True])
def test_what_the_model_chooses_to_write(scripted: Served, streams: bool) -> None:
    def ask(cue: str = "<calls>", **fields: Any) -> tuple[Any, ...]:
        fields |= {"tools": TOOLS, "extra_body": {"chat_template_kwargs": {"cue": cue}}}
        (choice,) = (scripted.streamed_chat if streams else scripted.chat)(**fields).choices
        reasoning = getattr(choice.message, "reasoning_content", None)
        return reasoning, choice.message.content, calls_of(choice.message), choice.finish_reason

    calls = [("weather", {"days": 2}), ("now", {})]
    assert ask() == ("Which city?", "I'll ask.", calls, "tool_calls")
    assert ask(parallel_tool_calls=False) == ("Which city?", "I'll ask.", calls[:1], "tool_calls")
    assert ask(tool_choice=allowed_tools("auto", "now", "weather")) == ask()
    assert ask(tool_choice=allowed_tools("auto", "now"))[2:] == (calls[1:], "tool_calls")
    assert ask(tool_choice=allowed_tools("auto")) == ask(tool_choice="none")
    assert ask(max_tokens=2) == ("Which", "", [], "length")
    assert ask(max_tokens=6) == ("Which city?", "I'll ask.\n<tool_call>\n{\"na", [], "length")
    assert ask(tool_choice="none")[1:] == ("".join(SCRIPTS["<calls>"][4:]).lstrip(), [], "stop")
    assert ask("<broken>") == (None, "".join(SCRIPTS["<broken>"]), [], "stop")


@pytest.mark.parametrize("family", [*FAMILIES, "plain"])
def test_forced_calls_and_json(family: str, tmp_path: Path) -> None:
    source = PLAIN if family == "plain" else template(family)
    save_chat_model(tmp_path, source)
    # Any reasoning is short, and the answer has as many calls as the model likes.
    fields = {"temperature": 2, "seed": 0, "n": 4, "logit_bias": {str(END_THINK): 100}}
    with serve(tmp_path) as server:
        named = server.streamed_chat(tools=TOOLS, tool_choice=WEATHER, **fields).choices
        required = server.chat(tools=TOOLS, tool_choice="required", **fields).choices
        assert [[name for name, _ in calls_of(c.message)] for c in named] == [["weather"]] * 4
        for choice in named + required:
            assert (choice.finish_reason, choice.message.content or None) == ("tool_calls", None)
            for name, arguments in calls_of(choice.message):
                jsonschema.validate(arguments, {"weather": SCHEMA, "now": NOTHING}[name])

        wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
        for choice in server.chat(response_format=wanted, **fields).choices:
            jsonschema.validate(json.loads(choice.message.content), SCHEMA)

        # The client's own message goes back, with an id that is not the family's.
        message = named[0].message.model_dump()
        (call,) = message["tool_calls"]
        call["id"] = "call_from_elsewhere"
        result = {"role": "tool", "tool_call_id": call["id"], "content": "Sunny"}
        usage = server.chat([*HELLO, message, result], tools=TOOLS, max_tokens=1).usage
    if family == "plain":
        assert usage.prompt_tokens > len(json.dumps(SCHEMA, separators=",:") + "<tool_response>")
        return
    own_id = "123456789" if "[TOOL_CALLS]" in source else call["id"]
    function = {"name": "weather", "arguments": json.loads(call["function"]["arguments"])}
    calls = [{"id": own_id, "type": "function", "function": function}]
    meant = [*HELLO, {"role": "assistant", "content": "", "tool_calls": calls}]
    ids = PreTrainedTokenizerFast.from_pretrained(tmp_path).apply_chat_template(
        [*meant, result | {"tool_call_id": own_id}], tools=TOOLS, add_generation_prompt=True
    )["input_ids"]
    assert usage.prompt_tokens == len(ids)


def test_json_comes_after_the_reasoning(scripted: Served, tmp_path: Path) -> None:
    fields = {"response_format": {"type": "json_object"}, "logit_bias": {str(ord("}")): 50}}
    cue = {"chat_template_kwargs": {"cue": "<calls>"}}
    message = scripted.chat(**fields, extra_body=cue).choices[0].message
    assert (message.reasoning_content, json.loads(message.content)) == ("Which city?", {})

    save_chat_model(tmp_path, SMALL["xml"])
    fields |= {"logit_bias": {str(ord("x")): 100, str(THINK): -100}, "max_tokens": 3}
    with serve(tmp_path) as server:
        assert server.chat(**fields).choices[0].message.reasoning_content == "xxx"
        off = {"chat_template_kwargs": {"enable_thinking": False}}
        for switch in (off, {"reasoning_effort": "none"}):
            assert server.chat(**fields, extra_body=switch).choices[0].message.content[0] == "{"
        assert server.chat(**fields, reasoning_effort="low").choices[0].message.content == ""
        with pytest.raises(openai.BadRequestError, match="reasoning_effort"):
            server.chat(**fields, reasoning_effort="hihg")


def test_an_effort_turns_thinking_on(tmp_path: Path) -> None:
    save_chat_model(tmp_path, PLAIN + "{% if enable_thinking %}Think.{% endif %}")
    with serve(tmp_path) as server:
        plain, high, overruled = (
            server.chat(max_tokens=1, extra_body=extra).usage.prompt_tokens
            for extra in (
                {},
                {"reasoning_effort": "high"},
                {"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": False}},
            )
        )
    assert (high, overruled) == (plain + len("Think."), plain)


def test_parallel_calls_can_be_forced(scripted: Served) -> None:
    fields = {"tools": TOOLS[1:], "tool_choice": "required", "max_tokens": 700}
    fields["logit_bias"] = {str(EOS): -100, **NO_THOUGHT}
    several = scripted.chat(**fields).choices[0].message.tool_calls
    assert len({call.id for call in several}) == len(several) > 9
    choice = scripted.chat(**fields, parallel_tool_calls=False).choices[0]
    assert (calls_of(choice.message), choice.finish_reason) == ([("now", {})], "tool_calls")
    fields |= {"tools": TOOLS, "tool_choice": allowed_tools("required", "now")}
    assert calls_of(scripted.chat(**fields).choices[0].message) == [("now", {})] * len(several)


def test_only_a_strict_tool_is_refused_for_its_schema(scripted: Served) -> None:
    function = {"name": "f", "parameters": {"properties": {"a": {"contains": {}}}}}
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 99}
    fields["logit_bias"] = {str(ord("}")): 100, **NO_THOUGHT}
    choice = scripted.chat(tools=[{"function": function}], **fields).choices[0]
    assert calls_of(choice.message) == [("f", {})]
    with pytest.raises(openai.BadRequestError, match=r"'f.*'contains.*not supported"):
        scripted.chat(tools=[{"function": function | {"strict": True}}], **fields)


def test_a_strict_tool_binds_the_calls_that_the_model_chooses(scripted: Served) -> None:
    def ask(cue: str, strict: bool) -> Any:
        tools = [{"function": TOOLS[0]["function"] | {"strict": strict}}]
        fields = {"tools": tools, "parallel_tool_calls": False, "max_tokens": 400}
        extra = {"chat_template_kwargs": {"cue": cue}, "logit_bias": {"9": -9, "32": -9}}
        return scripted.chat(**fields, extra_body=extra).choices[0]

    assert calls_of(ask("<wrong>", False).message) == [("weather", {})]
    message = ask("<wrong>", True).message
    assert message.content == "Asking."
    jsonschema.validate(calls_of(message)[0][1], SCHEMA)
    prose = ask("<prose>", True)
    assert (prose.message.content, prose.finish_reason) == ("No <tool is needed.", "stop")


def png_url(side: int) -> str:
    file = io.BytesIO()
    Image.new("RGB", (side, side)).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def with_images(*urls: str) -> list[Any]:
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What is it?"}]}]


def test_images_that_are_refused(scripted: Served) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for urls, problem in [
            ([f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"], "fetches nothing"),
            (["data:image/png,abcd"], "fetches nothing"),
            (["data:image/png;base64,a?cd"], "not base64"),
            (["data:image/png;base64,abcd"], "JPEG"),
            ([png_url(8)[:60]], r"content\[0\].image_url.url"),
            ([png_url(32)], "pixels"),
            ([png_url(25)] * 2, r"content\[1\].*pixels"),
            ([png_url(8)], "takes no images"),
        ]:
            with pytest.raises(openai.BadRequestError, match=problem):
                scripted.chat(with_images(*urls))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
