"""What `heddle serve` answers, through OpenAI's own client."""

import json
import math
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import openai
import pytest
import torch
from llamas import greedy, smollm2_folder
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from serving import BOS, EOS, HELLO, Served, allowed_tools, events, post, save_chat_model, serve
from templates import SMALL
from test_chat_cli import chat as run_chat
from test_gguf_convert import convert, save_model
from transformers import AutoTokenizer, LlamaForCausalLM, PreTrainedTokenizerFast

# That is all that the client says of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$")

NO_EOS = {"logit_bias": {str(EOS): -100}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("model")
    save_chat_model(path, SMALL["hermes"])
    return path


@pytest.fixture(scope="module")
def oracle(folder: Path) -> Any:
    return LlamaForCausalLM.from_pretrained(folder)


@pytest.fixture(scope="module")
def tokenizer(folder: Path) -> Any:
    return PreTrainedTokenizerFast.from_pretrained(folder)


@pytest.fixture(scope="module")
def served(folder: Path) -> Iterator[Served]:
    with serve(folder, "--context-length", 512, warm_up=True) as server:
        yield server


def chat_ids(tokenizer: Any, messages: Any) -> list[int]:
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def test_a_conversation_is_transformers(served: Served, oracle: Any, tokenizer: Any) -> None:
    parts = [{"type": "text", "text": "Say {{ 1 }}"}, {"type": "text", "text": "é"}]
    sent = [
        {"role": "system", "content": "Be kind."},
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": parts},
        {"role": "system", "content": "Now."},
    ]
    meant = [
        {"role": "system", "content": "Be kind.\n\nBe brief."},
        {"role": "user", "content": "Say {{ 1 }}\né"},
        {"role": "system", "content": "Now."},
    ]
    ids = chat_ids(tokenizer, meant)
    assert ids.count(BOS) == 1
    expected = tokenizer.decode(greedy(oracle, ids, 24), skip_special_tokens=True)
    fields = {"max_completion_tokens": 24, "max_tokens": 3, "extra_body": {"ignore_eos": True}}
    fields |= {"user": "ada", "metadata": {"a": "b"}, "store": False, "seed": None}
    whole = served.chat(sent, **fields)
    streamed = served.streamed_chat(sent, stream_options={"include_usage": True}, **fields)
    for completion in (whole, streamed):
        (choice,) = completion.choices
        assert (choice.message.content, choice.finish_reason) == (expected, "length")
        usage = completion.usage
        assert (usage.prompt_tokens, usage.completion_tokens) == (len(ids), 24)
        assert usage.total_tokens == len(ids) + 24
    assert streamed.usage.prompt_tokens_details.cached_tokens > 0
    assert whole.id != streamed.id


def test_responses_fit_the_clients_types(served: Served) -> None:
    """The client itself checks nothing."""

    def fetch(route: str, **fields: Any) -> bytes:
        body = json.dumps({"max_tokens": 4, "n": 2, **NO_EOS, **fields}).encode()
        return served.exchange(post(body, route=route))[1]

    chat = {"messages": HELLO, "logprobs": True, "top_logprobs": 2}
    ChatCompletion.model_validate_json(fetch("chat/completions", **chat), strict=True)
    Completion.model_validate_json(fetch("completions", prompt="a", logprobs=2), strict=True)
    chat |= {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = map(
        ChatCompletionChunk.model_validate, events(fetch("chat/completions", **chat))
    )
    assert (last.choices, last.usage.completion_tokens) == ([], 8)
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}
    for index in (0, 1):
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert own[0].delta.role == "assistant"
        assert [choice.finish_reason for choice in own] == [None] * (len(own) - 1) + ["length"]


def test_completions_of_texts_and_of_ids(served: Served, oracle: Any, tokenizer: Any) -> None:
    prompts = ["One", "Two 🧵"]
    ids = [[BOS, *prompt.encode()] for prompt in prompts]
    texts = [tokenizer.decode(greedy(oracle, one, 16), skip_special_tokens=True) for one in ids]
    fields = {"extra_body": {"ignore_eos": True}}
    assert served.complete(prompts[0], **fields).choices[0].text == texts[0]
    assert served.complete(ids[1], **fields).choices[0].text == texts[1]
    for given in (prompts, ids):
        completion = served.complete(given, n=2, echo=True, **fields)
        expected = [prompts[i // 2] + texts[i // 2] for i in range(4)]
        assert [(c.index, c.text) for c in completion.choices] == list(enumerate(expected))
        assert completion.usage.prompt_tokens == sum(map(len, ids))
        joined = [""] * 4
        for chunk in served.complete(given, n=2, echo=True, stream=True, **fields):
            joined[chunk.choices[0].index] += chunk.choices[0].text
        assert joined == expected


def test_logprobs_are_transformers(served: Served, oracle: Any, tokenizer: Any) -> None:
    ids = chat_ids(tokenizer, HELLO)
    answer = greedy(oracle, ids, 6)
    with torch.no_grad():
        logits = oracle(torch.tensor([ids + answer])).logits[0, len(ids) - 1 : -1]
    top = logits.log_softmax(-1).topk(3).values
    fields = {"max_tokens": 6, "extra_body": {"ignore_eos": True}}
    for ask in (served.chat, served.streamed_chat):
        choice = ask(logprobs=True, top_logprobs=3, **fields).choices[0]
        entries = choice.logprobs.content
        found = torch.tensor([[other.logprob for other in e.top_logprobs] for e in entries])
        torch.testing.assert_close(found, top, rtol=1e-4, atol=1e-4)
        assert [entry.logprob for entry in entries] == found[:, 0].tolist()
        spelled = b"".join(bytes(entry.bytes) for entry in entries).decode(errors="replace")
        assert spelled == tokenizer.decode(answer)
    columns = served.complete(ids, logprobs=3, **fields).choices[0].logprobs
    found = torch.tensor([list(row.values()) for row in columns.top_logprobs])
    torch.testing.assert_close(found, top, rtol=1e-4, atol=1e-4)
    assert columns.tokens == [next(iter(row)) for row in columns.top_logprobs]
    letters = served.complete(logprobs=0, max_tokens=3, logit_bias={"97": 100}).choices[0].logprobs
    assert (letters.tokens, letters.text_offset) == (["a"] * 3, [0, 1, 2])


def test_sampling_fields(served: Served) -> None:
    def texts(extra: Any = None, **fields: Any) -> list[str]:
        fields = {"max_tokens": 60, "temperature": 1.5, **NO_EOS, **fields}
        return [choice.text for choice in served.complete(extra_body=extra, **fields).choices]

    assert texts(seed=-1, n=3) == texts(seed=-1, n=3) != texts(seed=7, n=3)
    assert len(set(texts(seed=1, n=3) + texts() + texts())) == 5
    likeliest = texts(temperature=0)
    assert texts({"top_k": 1}) == texts({"min_p": 1}) == likeliest != texts({"top_k": -1})
    assert texts(top_p=1e-6) == texts(top_p=0) == likeliest
    assert texts({"repetition_penalty": 5}, temperature=0) != likeliest
    assert texts(presence_penalty=-2, temperature=0) != likeliest
    assert texts(frequency_penalty=-2, temperature=0) != likeliest
    ended = served.chat(logit_bias={str(EOS): 100}, logprobs=True).choices[0]
    assert (ended.message.content, ended.finish_reason, ended.logprobs.content) == ("", "stop", [])


def test_characters_and_stop_strings_split_across_tokens(served: Served) -> None:
    # Of three bytes in any order, two make a character.
    bias = {str(byte): 50 for byte in "éz".encode()}
    fields = {"logit_bias": bias, "max_tokens": 200, "temperature": 2, "seed": 0}
    text = served.chat(**fields).choices[0].message.content
    stop = text[text.index("é", 20) :][:4]
    for ask in (served.chat, served.streamed_chat):
        assert ask(**fields, stop="never").choices[0].message.content == text
        choice = ask(**fields, stop=["never", stop]).choices[0]
        assert (choice.message.content, choice.finish_reason) == (text.split(stop)[0], "stop")


def test_stops_at_their_limits_and_stop_tokens(served: Served) -> None:
    fields = {"logit_bias": {"97": 100}, "max_tokens": 300, "logprobs": 0}
    choice = served.complete(stop=[*["b" * 256] * 63, "a" * 256], **fields).choices[0]
    assert (choice.text, choice.finish_reason) == ("", "stop")
    for extra in ({"stop_token_ids": [5, 97]}, {"stop_token_ids": [97], "ignore_eos": True}):
        choice = served.complete(extra_body=extra, **fields).choices[0]
        assert (choice.text, choice.finish_reason, choice.logprobs.tokens) == ("", "stop", [])


def test_a_completion_of_no_tokens(served: Served) -> None:
    completion = served.complete("four", max_tokens=0, echo=True)
    assert (completion.choices[0].text, completion.choices[0].finish_reason) == ("four", "length")
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (5, 0)
    (chunk,) = served.complete(max_tokens=0, stream=True)
    assert (chunk.choices[0].text, chunk.choices[0].finish_reason) == ("", "length")


def test_an_ambiguous_schema_fails_only_its_own_request(served: Served) -> None:
    branches = [{"type": "array", "minItems": k, "items": {"$ref": "#"}} for k in (1, 2)]
    ambiguous = schema_format({"anyOf": [*branches, {"type": "null"}]})
    fields = {"max_tokens": 400, "temperature": 0, **NO_EOS}
    beside = served.complete(stream=True, **fields)
    with pytest.raises(openai.BadRequestError, match="too ambiguous"):
        served.chat(logit_bias={str(ord("[")): 50}, **ambiguous)
    assert "".join(c.choices[0].text for c in beside) == served.complete(**fields).choices[0].text


def test_a_quantised_gguf_file_is_served_and_chats(tmp_path: Path) -> None:
    (source := tmp_path / "source").mkdir()
    oracle = save_model(source, "qwen2")
    path = convert(source, tmp_path / "model.gguf", "--quantize", "q8_0")
    tokenizer = PreTrainedTokenizerFast.from_pretrained(source)
    shutil.rmtree(source)
    for weight in (p.detach() for p in oracle.parameters() if p.dim() == 2):
        kind = gguf.GGMLQuantizationType.Q8_0
        weight[:] = torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind))
    ids = chat_ids(tokenizer, [{"role": "user", "content": "Is this the way?"}])
    expected = tokenizer.decode(greedy(oracle, ids, 12), skip_special_tokens=True)
    assert len(set(expected)) > 2
    with serve(path, "--dtype", "f32") as server:
        fields = {"max_tokens": 12, "temperature": 0, "extra_body": {"ignore_eos": True}}
        answer = server.chat([{"role": "user", "content": "Is this the way?"}], **fields)
    assert (answer.choices[0].message.content, answer.usage.prompt_tokens) == (expected, len(ids))
    flags = ["--dtype", "f32", "--max-tokens", 12, "--temperature", 0, "--ignore-eos"]
    assert run_chat(path, "Is this the way?", *flags)[:2] == (0, expected + "\n")


def test_64_clients_get_what_each_gets_alone(served: Served) -> None:
    def ask(i: int) -> str:
        fields = {"max_tokens": 8 + i % 13, "temperature": i % 2, "seed": i, "stream": True}
        return "".join(
            chunk.choices[0].text for chunk in served.complete(f"{i} " * i + ".", **fields)
        )

    with ThreadPoolExecutor(64) as pool:
        together = list(pool.map(ask, range(64)))
    assert together == [ask(i) for i in range(64)]
    assert len(set(together)) > 50


def test_an_answer_ends_with_the_context(served: Served) -> None:
    completion = served.chat([{"role": "user", "content": "a" * 480}], **NO_EOS)
    assert (completion.choices[0].finish_reason, completion.usage.total_tokens) == ("length", 512)
    with pytest.raises(openai.BadRequestError, match="maximum context length is 512") as caught:
        served.complete("a" * 511, stream=True)
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="has 1000000 bytes"):
        served.complete("a" * 10**6)


def message(**fields: Any) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": "a"} | fields]}


def past_call(arguments: str) -> dict[str, Any]:
    function = {"name": "f", "arguments": arguments}
    return message(role="assistant", tool_calls=[{"id": "1", "function": function}])


def schema_format(schema: Any) -> dict[str, Any]:
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def allowing(mode: str, *names: str) -> dict[str, Any]:
    return {"tools": [TOOL], "tool_choice": allowed_tools(mode, *names)}


TOOL = {"type": "function", "function": {"name": "f"}}
BAD_CHAT_FIELDS = [
    ("messages", {"messages": []}),
    ("messages", {"messages": "Hello"}),
    ("messages[0]", {"messages": [1]}),
    ("messages[0].role", message(role="king")),
    ("messages[0].content", message(content=None)),
    ("messages[0].content", message(content=5)),
    ("messages[0].content[0].type", message(content=[{"type": "input_audio"}])),
    ("messages[0].tool_call_id", message(role="tool")),
    ("messages[0].tool_calls[0].function.arguments", past_call("{")),
    ("messages[0].tool_calls[0].function.arguments", past_call("[]")),
    ("temperature", {"temperature": -1}),
    ("temperature", {"temperature": "hot"}),
    ("max_tokens", {"max_tokens": 0}),
    ("max_completion_tokens", {"max_completion_tokens": 1.5}),
    ("n", {"n": 129}),
    ("seed", {"seed": 2**64}),
    ("stop", {"stop": [1]}),
    ("stop", {"stop": "a" * 257}),
    ("stop", {"stop": ["a"] * 65}),
    *[("stop_token_ids", {"stop_token_ids": bad}) for bad in (1, [320], ["a"], [1] * 65)],
    ("stream", {"stream": "yes"}),
    ("logit_bias", {"logit_bias": {"320": 1}}),
    ("logit_bias.1", {"logit_bias": {"1": 101}}),
    ("top_logprobs", {"top_logprobs": 1}),
    ("top_logprobs", {"logprobs": True, "top_logprobs": 21}),
    ("tools", {"tools": [TOOL, TOOL]}),
    ("tools", {"tools": [{"function": {"name": "f", "description": "a" * 2**20}}]}),
    ("tools[0].type", {"tools": [{"type": "custom"}]}),
    ("tools[0].function.name", {"tools": [{"function": {"name": "a b"}}]}),
    ("tool_choice", {"tool_choice": "required"}),
    ("tool_choice", {"tools": [TOOL], "tool_choice": {"function": {"name": "g"}}}),
    ("tool_choice", allowing("auto", "g")),
    ("tool_choice.allowed_tools.mode", allowing("any", "f")),
    ("tool_choice.allowed_tools.tools", allowing("required")),
    ("response_format.type", {"response_format": {"type": "yaml"}}),
    ("response_format", schema_format({"type": "array", "contains": {}})),
    ("chat_template_kwargs.messages", {"chat_template_kwargs": {"messages": []}}),
    ("reasoning_effort", {"reasoning_effort": "high"}),
    ("modalities", {"modalities": ["audio"]}),
    ("web_search_options", {"web_search_options": {}}),
    ("functions", {"functions": [{"name": "f"}]}),
    ("temprature", {"temprature": 1}),
]
BAD_COMPLETION_FIELDS = [
    *[("prompt", {"prompt": bad}) for bad in (None, [], [[]], 5, [320], [-1], [1, "a"], [["a"]])],
    ("prompt", {"prompt": ["a"] * 9, "n": 128}),
    ("suffix", {"suffix": "b"}),
    ("best_of", {"best_of": 2}),
    ("echo", {"echo": True, "logprobs": 1}),
]


def test_a_wrong_field_is_named(served: Served) -> None:
    for ask, cases in ((served.chat, BAD_CHAT_FIELDS), (served.complete, BAD_COMPLETION_FIELDS)):
        for param, fields in cases:
            with pytest.raises(openai.BadRequestError) as caught:
                ask(extra_body=fields)
            assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")
            assert param in caught.value.body["message"]


def test_models_health_and_unknown_routes(served: Served) -> None:
    (model,) = served.client.models.list()
    assert (model.id, model.max_model_len) == ("m", 512)
    assert served.client.models.retrieve("m") == model
    with pytest.raises(openai.NotFoundError, match="no model 'org/other'"):
        served.client.models.retrieve("org/other")
    with pytest.raises(openai.NotFoundError) as caught:
        served.chat(extra_body={"model": "other"})
    assert caught.value.code == "model_not_found"
    with pytest.raises(openai.NotFoundError, match="no route '/v1/embeddings'"):
        served.client.embeddings.create(model="m", input="a")
    assert served.get("/health") == (200, b'{"status":"ok"}')
    assert served.get("/v1/completions")[0] == 405


def test_metrics_count_what_was_done(served: Served) -> None:
    served.wait_until_idle()
    before = served.metrics()
    served.complete("four", max_tokens=7, **NO_EOS)
    served.get("/a-client's-own-text")
    served.wait_until_idle()
    gained = {name: value - before.get(name, 0) for name, value in served.metrics().items()}
    expected = {
        "prompt_tokens_total": 5,
        "generated_tokens_total": 7,
        "time_to_first_token_seconds_count": 1,
        "time_between_tokens_seconds_bucket +Inf": 6,
        "responses_total /v1/completions 200": 1,
        "responses_total other 404": 1,
        "answers_total length": 1,
    }
    assert {name: gained[name] for name in expected} == expected
    assert 0 < gained["time_between_tokens_seconds_sum"] < math.inf


def test_smollm2_answers_as_in_transformers_and_can_be_made_to_call() -> None:
    folder = smollm2_folder()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    question = [{"role": "user", "content": "What is the weather like in Paris?"}]
    oracle = LlamaForCausalLM.from_pretrained(folder, dtype="float32")
    expected = tokenizer.decode(greedy(oracle, chat_ids(tokenizer, question), 12))
    schema = {"properties": {"city": {"enum": ["Oslo", "Paris"]}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    with serve(folder, "--dtype", "f32", "--context-length", 512) as server:
        assert server.streamed_chat(question, max_tokens=12).choices[0].message.content == expected
        fields = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
        (call,) = server.chat(question, **fields).choices[0].message.tool_calls
        assert json.loads(call.function.arguments) == {"city": "Paris"}
