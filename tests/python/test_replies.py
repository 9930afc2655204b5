"""Reading a model's chat template, and the reasoning and tool calls in its answers."""

import json
import random
import re
from pathlib import Path
from typing import Any

import gguf
import pytest
from llamas import smollm2_folder
from templates import FAMILIES, SMALL, template
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from heddle.llm import ChatTemplate, Reply, ReplyParser

PROPERTIES = {
    "city": {"type": "string"},
    "code": {"type": "string"},
    "days": {"type": "integer"},
    "metric": {"type": "boolean"},
    "hours": {"type": "array"},
    "unit": {"$ref": "#/$defs/unit"},
    "limit": {"anyOf": [{"type": "number"}, {"type": "null"}]},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "$defs": {"unit": {"enum": ["1", "2"]}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "now"}},
]
ARGUMENTS = {
    "city": ' Zürich 🧵 "old" \\ </tool_call> }]\n[TOOL_CALLS] <think>',
    "code": "8001",
    "days": 3,
    "metric": True,
    "hours": [1, {"a": None}],
    "unit": "2",
    "limit": None,
}
QUESTION = [{"role": "user", "content": "Weather?"}]
THINKING = {"thinking", "xml", "qwen3", "qwen3.5"}


def read(source: str, pieces: list[str], prompt: str = "", tools: Any = TOOLS) -> Reply:
    parser, reply = ReplyParser(source, prompt, tools), Reply()
    for piece in pieces:
        reply += parser.push(piece)
    return reply + parser.finish()


def parse(source: str, text: str, prompt: str = "", tools: Any = TOOLS) -> tuple[str, str, Any]:
    """Reasoning, content and calls, which must be the same wherever the text is split."""
    splits = [[text[:i], text[i:]] for i in range(len(text) + 1)] + [list(text)]
    replies = [read(source, pieces, prompt, tools) for pieces in splits]
    ((reasoning, content, calls),) = {
        (r.reasoning, r.content, tuple((c.name, c.arguments) for c in r.tool_calls))
        for r in replies
    }
    return reasoning, content, [(name, json.loads(arguments)) for name, arguments in calls]


def scripted(source: str, calls: list[Any], **fields: str) -> tuple[str, str]:
    """A prompt, and the answer to it as transformers writes that message with the template."""

    def render(messages: list[Any], generate: bool) -> str:
        tokens = {"bos_token": "<s>", "eos_token": "</s>"}
        options = {"tools": TOOLS, "chat_template": source, "add_generation_prompt": generate}
        return render_jinja_template([messages], **options, **tokens)[0][0]

    written = [
        {"id": f"abcdefgh{i}", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": "", **fields}
    prompt = render(QUESTION, True)
    whole = render([*QUESTION, message | ({"tool_calls": written} if calls else {})], False)
    assert whole.startswith(prompt)
    return prompt, re.sub(r"(</s>|<\|im_end\|>\n|<\|eot_id\|>)$", "", whole[len(prompt) :])


@pytest.mark.parametrize("family", FAMILIES)
def test_what_a_template_writes_is_read_back(family: str) -> None:
    source = template(family)
    reasoning = "1 < 2, so </thin\n\nk <tool_call>" if family in THINKING else ""
    calls = [("weather", ARGUMENTS), ("now", {})][: 1 if family == "llama3.1" else 2]
    content = "" if re.match("llama|mistral", family) else "Let me <tool look."
    prompt, text = scripted(source, calls, content=content, reasoning_content=reasoning)
    assert parse(source, text, prompt) == (reasoning, content, calls)
    ids = [call.id for _ in range(2) for call in read(source, [text], prompt).tool_calls]
    pattern = "[a-zA-Z0-9]{9}" if "[TOOL_CALLS]" in source else "call_[a-zA-Z0-9]{24}"
    assert len(set(ids)) == 2 * len(calls) and all(re.fullmatch(pattern, id) for id in ids)

    content = "It is <b>sunny</b> [TOOL {or not}\n\n<think> <|python"
    prompt, text = scripted(source, [], content=content, reasoning_content=reasoning)
    assert parse(source, text, prompt) == (reasoning, content, [])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_that_is_cut_off_is_content(family: str) -> None:
    source = template(family)
    _, text = scripted(source, [("weather", ARGUMENTS)], reasoning_content="So.")
    text = text.split("</think>")[-1].strip()
    for end in range(len(text)):
        reply = read(source, list(text[:end]), "</think>")
        assert (reply.content, reply.tool_calls) == (text[:end], [])
    assert parse(source, text, "</think>", tools=None) == ("", text, [])


@pytest.mark.parametrize(
    "family, text",
    [
        ("hermes", 'a <tool_call>{"name": "now", "arguments": {]}</tool_call> b '),
        ("hermes", '<tool_call>{"arguments": {}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "now", "arguments": 3}</tool_call>'),
        ("hermes", '<tool_call>{"name": "weather", "city": "Bern"}</tool_call>'),
        ("hermes", '<tool_call>{"name": "now"} more</tool_call>'),
        ("hermes", "<tool_call>" + "[" * 200 + "]" * 200 + "</tool_call>"),
        ("xml", "<tool_call><function=now>words</function></tool_call>"),
        ("xml", "<tool_call><function=now></tool_call>"),
        (
            "xml",
            "<tool_call><function=weather><parameter=city>\nBern\n<parameter=days>\n1\n"
            "</parameter></function></tool_call>",
        ),
        ("llama", '{"name": "Ada", "parameters": {}} is JSON'),
        ("llama", 'Such as {"name": "now", "parameters": {}}'),
        ("llama", "<|python_tag|>print({1})"),
        ("array", '[TOOL_CALLS][{"name": "now"}, 3]'),
        ("array", "[TOOL_CALLS][]"),
        ("named", "[TOOL_CALLS]now{}"),
        ("named", "[TOOL_CALLS][ARGS]{}"),
    ],
)
def test_a_malformed_call_is_content(family: str, text: str) -> None:
    assert parse(SMALL[family], text) == ("", text, [])


def test_variations_that_models_write() -> None:
    now = [("now", {})]
    call = '{"name": "now", "parameters": {}}'
    assert parse(SMALL["llama"], f"<|python_tag|>{call}; {call}\n") == ("", "", now * 2)
    assert parse(SMALL["llama"], f"Wait. <|python_tag|> {call}") == ("", "Wait.", now)
    assert parse(SMALL["named"], f"[TOOL_CALLS] [{call}] Done") == ("", " Done", now)
    quoted = '<tool_call>{"arguments": "{\\"a\\": 1}", "name": "other"}</tool_call>'
    broken = '<tool_call>{"name": "now\n</tool_call>'
    assert parse(SMALL["hermes"], broken + quoted) == ("", broken, [("other", {"a": 1})])
    exact = '{"days": 123456789012345678901234567890, "limit": 1.10}'
    text = f'<tool_call>{{"name": "weather", "arguments": {exact}}}</tool_call>'
    assert read(SMALL["hermes"], [text]).tool_calls[0].arguments == exact
    text = (
        "<tool_call><function=weather><parameter=days>three</parameter>"
        "<parameter=other>[1]</parameter></function></tool_call>"
    )
    assert parse(SMALL["xml"], text)[2] == [("weather", {"days": "three", "other": [1]})]


def test_reasoning() -> None:
    source = SMALL["thinking"]
    assert parse(source, "\n<think>\n\n</think>\n\n Hi\n") == ("", "Hi\n", [])
    assert parse(source, "<think>cut off </thi") == ("cut off </thi", "", [])
    assert parse(source, "a\n</think>b", prompt="<think>\n") == ("a", "b", [])
    assert parse(source, " <thin") == ("", " <thin", [])
    text = "<think>a</think>b"
    assert parse(source, text, prompt="<think>\n\n</think>\n\n") == ("", text, [])
    assert parse(SMALL["hermes"], text) == ("", text, [])


def test_text_comes_as_soon_as_it_is_settled() -> None:
    parser = ReplyParser(SMALL["thinking"], tools=TOOLS)
    assert parser.push("<think>So <").reasoning == "So"
    assert parser.push("3</think>Yes <tool").content == "Yes"
    assert parser.push("s").content == " <tools"
    assert len(parser.push('<tool_call>{"name": "now"}</tool_call>').tool_calls) == 1


@pytest.mark.parametrize("family", SMALL)
def test_scraps_of_markup_are_never_lost(family: str) -> None:
    scraps = '<tool_call> </tool_call> <function= </function> <parameter= > { } [ ] " \\ , : é'
    words = [*scraps.split(), "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>", "<", " ", "\n", "\0"]
    choices = random.Random(0).choices
    texts = [choices(words, k=12) for _ in range(300)]
    # Quadratic time would never finish these.
    texts += [[word * (2**17 // len(word))] for word in words]
    for pieces in texts:
        reply = read(SMALL[family], pieces, "</think>")
        assert reply.tool_calls or reply.content == "".join(pieces)


def test_malformed_tools_are_refused() -> None:
    with pytest.raises(ValueError, match="tool 0 has no name"):
        ReplyParser("", tools=[{}])
    with pytest.raises(ValueError, match="two tools are named 'weather'"):
        ReplyParser("", tools=TOOLS * 2)


def test_smollm2s_template_is_transformers() -> None:
    folder = smollm2_folder()
    oracle = AutoTokenizer.from_pretrained(folder).apply_chat_template
    expected = oracle(QUESTION, tokenize=False, add_generation_prompt=True)
    assert ChatTemplate.from_model(folder).render(QUESTION) == expected


def test_a_folders_templates(tmp_path: Path) -> None:
    assert ChatTemplate.from_model(tmp_path) is None
    named = [
        {"name": "tool_use", "template": "{{ tools[1].function.name }}"},
        {"name": "default", "template": "{{ bos_token ~ add_generation_prompt ~ mood }}"},
    ]
    settings = {"bos_token": "<s>", "chat_template": named}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    chat = ChatTemplate.from_model(tmp_path)
    assert chat.render(QUESTION) == "<s>True"
    assert chat.render(QUESTION, bos_token="", add_generation_prompt=False, mood=1) == "False1"
    assert chat.render(QUESTION, tools=TOOLS) == "now"
    assert [chat.source(True), chat.source()] == [entry["template"] for entry in named]

    source = "{{ bos_token ~ messages[0].content[0].type }}"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": source}))
    image = [{"role": "user", "content": [{"type": "image"}]}]
    assert ChatTemplate.from_model(tmp_path).render(image, tools=TOOLS) == "<s>image"
    (tmp_path / "chat_template.json").write_text('{"chat_template": 3}')
    with pytest.raises(ValueError, match=r"chat_template\.json: type must be string"):
        ChatTemplate.from_model(tmp_path)


def test_a_gguf_files_template(tmp_path: Path) -> None:
    def load(source: Any, eos: int = 2) -> Any:
        writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
        writer.add_token_list(["a", "<s>", "«end»"])
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(eos)
        if source:
            writer.add_chat_template(source)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return ChatTemplate.from_model(tmp_path / "model.gguf")

    assert load(None) is None
    assert load(SMALL["hermes"]).render(QUESTION) == "<s>[user]Weather?«end»[assistant]"
    chat = load([{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}])
    assert (chat.render(QUESTION), chat.render(QUESTION, tools=TOOLS)) == ("a", "b")
    with pytest.raises(ValueError, match="eos_token_id is not the id of a token"):
        load("a", eos=3)
