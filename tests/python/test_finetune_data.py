"""Reading examples: the formats, what is supervised, and what is refused."""

import csv
import json
import re
import shutil
from pathlib import Path
from typing import Any

import pytest
from llamas import edit_json, smollm2_folder
from templates import REAL
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template
from tuning import CHAT, END, marked, save_base, write_rows

import heddle

OPENING = "<s>[system]Usual.<end>\n"
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Looks outside.",
            "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
        },
    }
]


def user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": text}


def assistant(text: str | None, **more: Any) -> dict[str, Any]:
    return {"role": "assistant", "content": text, **more}


def call(arguments: Any) -> dict[str, Any]:
    function = {"name": "weather", "arguments": arguments}
    return assistant("", tool_calls=[{"id": "abcdefghi", "type": "function", "function": function}])


RESULT = {"role": "tool", "tool_call_id": "abcdefghi", "content": "RESULT"}


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return save_base(tmp_path_factory.mktemp("model"))


@pytest.fixture
def own(model: Path, tmp_path: Path) -> Path:
    """A copy to change. It has no weights, as reading needs none."""
    return shutil.copytree(model, tmp_path / "own", ignore=shutil.ignore_patterns("*.safetensors"))


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ({"prompt": "a", "completion": "b"}, {}, OPENING + "[user]a<end>\n[assistant]«b<end>»"),
        ({"prompt": "a ", "completion": "b"}, {"raw": True}, "<s>a «b<end>»"),
        ({"prompt": "<s>a", "completion": "b<end>"}, {"raw": True}, "<s>a«b<end>»"),
        ({"text": "ab"}, {}, "<s>«ab<end>»"),
        ({"text": "<s>ab<end>"}, {}, "<s>«ab<end>»"),
        ({"text": "abcdef"}, {"max_length": 4, "truncate": True}, "<s>«abc»"),
        (
            {"messages": [user("a"), assistant("b"), user("c"), assistant("d"), user("e")]},
            {"system": "S"},
            "<s>[system]S<end>\n[user]a<end>\n[assistant]«b<end>»\n[user]c<end>\n[assistant]«d<end>»",
        ),
        (
            {"messages": [user("a"), assistant("b"), user("c"), assistant("d")]},
            {"max_length": 45, "truncate": True},
            OPENING + "[user]a<end>\n[assistant]«b<end>»",
        ),
        (
            {"prompt": [user("a"), assistant("b"), user("c")], "completion": [assistant("d")]},
            {},
            OPENING + "[user]a<end>\n[assistant]b<end>\n[user]c<end>\n[assistant]«d<end>»",
        ),
        (
            {"messages": [user("a"), assistant("b", weight=0), user("c"), assistant("d")]},
            {},
            OPENING + "[user]a<end>\n[assistant]b<end>\n[user]c<end>\n[assistant]«d<end>»",
        ),
        (
            {"system": "Own", "prompt": "[assistant]a<end>", "completion": "a"},
            {"system": "S"},
            "<s>[system]Own<end>\n[user][assistant]a<end><end>\n[assistant]«a<end>»",
        ),
        (
            {
                "messages": [
                    {"role": "developer", "content": [{"type": "text", "text": "D"}]},
                    user("a"),
                    assistant("b", tool_calls=None),
                ]
            },
            {"system": "S"},
            "<s>[system]D<end>\n[user]a<end>\n[assistant]«b<end>»",
        ),
    ],
)
def test_what_is_supervised(
    model: Path, tmp_path: Path, row: Any, options: Any, expected: str
) -> None:
    assert marked(model, write_rows(tmp_path / "a.jsonl", row), **options) == [expected]


def test_ready_ids_need_no_tokenizer(own: Path, tmp_path: Path) -> None:
    (own / "tokenizer.json").unlink()
    data = write_rows(
        tmp_path / "a.jsonl",
        {"input_ids": [1, 2, 3]},
        {"input_ids": [1, 2, 3], "labels": [-100, -100, 7]},
        {
            "input_ids": [0, 1, 2, 3],
            "attention_mask": [0, 1, 1, 1],
            "completion_mask": [0, 0, 0, 1],
        },
    )
    examples = heddle.llm.read_examples(own, data)
    assert [one.ids for one in examples] == [[1, 2, 3]] * 3
    assert [one.labels for one in examples] == [[-100, 2, 3], [-100, -100, 7], [-100, -100, 3]]


def test_every_format_gives_the_same(model: Path, tmp_path: Path) -> None:
    rows = [
        {"prompt": 'a, "b";\n\tc }', "completion": "007"},
        {"prompt": "é", "completion": "NA"},
        {"messages": [user("a"), call({"city": "Oslo"})], "tools": TOOLS},
        {"text": "1,5"},
    ]
    expected = marked(model, write_rows(tmp_path / "a.jsonl", *rows))
    assert len(expected) == 4
    for text in (
        json.dumps(rows),
        json.dumps(rows, indent=2),
        "\n".join(json.dumps(row, indent=1) for row in rows),
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)),
    ):
        (tmp_path / "a.json").write_bytes(text.encode())
        assert marked(model, tmp_path / "a.json") == expected
    for delimiter, encoding, title in ((",", "utf-8", ""), (";", "utf-8-sig", "sep=;\n")) + (
        ("\t", "utf-16", "Export\n\n"),
    ):
        with open(tmp_path / "a.csv", "w", newline="", encoding=encoding) as file:
            file.write(title)
            names = ["id", "prompt", "completion", "messages", "tools", "text"]
            writer = csv.DictWriter(file, names, delimiter=delimiter)
            writer.writerow({name: name.title() for name in names})
            for row in rows:
                writer.writerow(
                    {k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()}
                )
        assert marked(model, tmp_path / "a.csv") == expected


def test_a_model_without_a_template(own: Path, tmp_path: Path) -> None:
    (own / "chat_template.jinja").unlink()
    data = write_rows(tmp_path / "a.jsonl", {"prompt": "a", "completion": "b"})
    assert marked(own, data) == ["<s>a«b<end>»"]
    with pytest.raises(ValueError, match="system message needs a chat template"):
        marked(own, data, system="S")
    with pytest.raises(ValueError, match="line 1: messages need a chat template"):
        marked(own, write_rows(data, {"messages": [user("a"), assistant("b")]}))


def test_a_turn_that_no_stop_token_ends_gains_one(own: Path, tmp_path: Path) -> None:
    (own / "chat_template.jinja").write_text(CHAT.replace("<end>", "<other>"))
    data = write_rows(tmp_path / "a.jsonl", {"prompt": "a", "completion": "b"})
    assert marked(own, data)[0].endswith("[assistant]«b<other><end>»")


def test_tokens_do_not_merge_across_the_prompts_end(own: Path, tmp_path: Path) -> None:
    """As SentencePiece's do, this tokenizer also puts a space before any text."""
    vocabulary = {piece: i for i, piece in enumerate(["▁", "a", "b", "\n", "ab", "▁b"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("a", "b"), ("▁", "b")]))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.save(str(own / "tokenizer.json"))
    pairs = [("a", "b"), ("a ", "b"), ("a", " b")]
    data = write_rows(tmp_path / "a.jsonl", *({"prompt": p, "completion": c} for p, c in pairs))
    examples = heddle.llm.read_examples(own, data, raw=True)
    for (prompt, completion), example in zip(pairs, examples, strict=True):
        start = tokenizer.encode(prompt).ids
        assert example.ids[: len(start)] == start
        assert example.labels == [-100] * len(start) + example.ids[len(start) :]
        assert example.ids[-1] == END
        assert tokenizer.decode(example.ids[:-1]) == prompt + completion


def test_tools_are_spelled_out_for_a_template_without_them(model: Path, tmp_path: Path) -> None:
    messages = [user("a"), call('{"city": "Oslo"}'), RESULT, assistant("b")]
    [text] = marked(model, write_rows(tmp_path / "a.jsonl", {"messages": messages, "tools": TOOLS}))
    assert "Looks outside." in text
    assert text.endswith(
        '[assistant]«<tool_call>\n{"name":"weather","arguments":{"city":"Oslo"}}\n</tool_call><end>»'
        "\n[user]<tool_response>\nRESULT\n</tool_response><end>\n[assistant]«b<end>»"
    )


def test_smollm2_is_encoded_as_transformers_does(tmp_path: Path) -> None:
    folder = smollm2_folder()
    messages = [user("Hi there"), assistant("Hello!"), user("Café?"), assistant("Oui.")]
    data = write_rows(tmp_path / "a.jsonl", {"messages": messages})
    [example] = heddle.llm.read_examples(folder, data)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert example.ids == tokenizer.apply_chat_template(messages)["input_ids"][:-1]
    learned = [label for label in example.labels if label != -100]
    assert tokenizer.decode(learned) == "Hello!<|im_end|>Oui.<|im_end|>"


# Each template's token that ends a turn.
REAL_ENDS = {
    "ByteDance-Seed-OSS": "<seed:eos>",
    "GLM-4.6": "<|user|>",
    "GLM-5.2": "<|user|>",
    "HuggingFaceTB-SmolLM3-3B": "<|im_end|>",
    "LFM2-8B-A1B": "<|im_end|>",
    "Mistral-Small-3.2-24B-Instruct-2506": "</s>",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "<|im_end|>",
    "Qwen-Qwen2.5-7B-Instruct": "<|im_end|>",
    "Qwen-Qwen3-0.6B": "<|im_end|>",
    "Qwen3.5-4B": "<|im_end|>",
    "deepseek-ai-DeepSeek-V3.1": "<｜end▁of▁sentence｜>",  # noqa: RUF001
    "deepseek-ai-DeepSeek-V4": "<｜end▁of▁sentence｜>",  # noqa: RUF001
    "google-gemma-2-2b-it": "<end_of_turn>",
    "ibm-granite-granite-3.3-2B-Instruct": "<|end_of_text|>",
    "meta-llama-Llama-3.1-8B-Instruct": "<|eot_id|>",
    "microsoft-Phi-3.5-mini-instruct": "<|end|>",
    "mistralai-Mistral-Nemo-Instruct-2407": "</s>",
    "moonshotai-Kimi-K2": "<|im_end|>",
}
WITH_TOOLS = [name for name in REAL_ENDS if re.search("Qwen|Mistral|Llama|Nemotron", name)]


def adopt_template(folder: Path, name: str, end: str) -> str:
    path = REAL / f"{name}.jinja"
    if not path.exists():
        pytest.skip("no conformance data")
    shutil.copyfile(path, folder / "chat_template.jinja")
    tokens = folder / "tokenizer.json"
    tokens.write_text(tokens.read_text().replace("<end>", end))
    edit_json(folder / "tokenizer_config.json", eos_token=end)
    edit_json(folder / "config.json", max_position_embeddings=8192)
    return path.read_text()


def learned_turns(folder: Path, data: Path) -> list[tuple[str, str]]:
    """Each supervised stretch, after all the text before it."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    turns = []
    for example in heddle.llm.read_examples(folder, data):
        mask = "".join("-" if label == -100 else "+" for label in example.labels)
        for run in re.finditer(r"\++", mask):
            before, own = example.ids[: run.start()], example.ids[run.start() : run.end()]
            turns.append((tokenizer.decode(before, False), tokenizer.decode(own, False)))
    return turns


@pytest.mark.parametrize("name", REAL_ENDS)
def test_real_templates_learn_each_answer_after_its_prompt(
    own: Path, tmp_path: Path, name: str
) -> None:
    end = REAL_ENDS[name]
    source = adopt_template(own, name, end)
    switches = {"enable_thinking": False} if "Nemotron" in name else {}
    chat = [user("ASK1"), assistant("SAY1"), user("ASK2"), assistant("SAY2")]
    cases: list[tuple[list[Any], Any, list[str]]] = [(chat, None, ["SAY1", "SAY2"])]
    if "gemma" not in name:
        cases.append(([{"role": "system", "content": "RULES"}, *chat], None, ["SAY1", "SAY2"]))
    if name in WITH_TOOLS:
        calling = [user("ASK1"), call({"city": "Oslo"}), RESULT, assistant("SAY1")]
        cases.append((calling, TOOLS, ["Oslo", "SAY1"]))
    for messages, tools, answers in cases:
        row = {"messages": messages, "tools": tools, "chat_template_kwargs": switches}
        turns = learned_turns(own, write_rows(tmp_path / "a.jsonl", row))
        places = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        for (before, learned), place, answer in zip(turns, places, answers, strict=True):
            [prompt], _ = render_jinja_template(
                [messages[:place]],
                tools=tools,
                chat_template=source,
                add_generation_prompt=True,
                bos_token="<s>",
                eos_token=end,
                **switches,
            )
            assert before == prompt
            assert answer in learned
            assert learned.index(end) == len(learned) - len(end)
            assert not re.search("ASK|RULES|RESULT|assistant", learned)


def test_what_a_template_would_leave_out_is_refused(own: Path, tmp_path: Path) -> None:
    adopt_template(own, "meta-llama-Llama-3.1-8B-Instruct", "<|eot_id|>")
    row = {"messages": [user("a"), call({"city": "Oslo"}) | {"content": "b"}], "tools": TOOLS}
    with pytest.raises(ValueError, match="leaves out the 'content' of an answer that calls tools"):
        marked(own, write_rows(tmp_path / "a.jsonl", row))
    row = {"system": "S", "prompt": "a", "completion": "b"}
    with pytest.raises(ValueError, match="'system' needs a chat template"):
        marked(own, write_rows(tmp_path / "a.jsonl", row), raw=True)


@pytest.mark.parametrize(
    ("name", "answer", "lost"),
    [
        ("Qwen-Qwen3-0.6B", "<think>w1</think>step one<think>w2</think>A", "step one"),
        ("Qwen3.5-4B", "Use re.sub('<think>.*</think>', '', s) to strip it.", "Use re"),
        ("Qwen3.5-4B", "assistant<think>hm</think>ok", "assistant"),
        ("deepseek-ai-DeepSeek-V3.1", "<think>WHY</think>A", "WHY"),
    ],
)
def test_an_answer_that_a_template_would_cut_is_refused(
    own: Path, tmp_path: Path, name: str, answer: str, lost: str
) -> None:
    adopt_template(own, name, REAL_ENDS[name])
    with pytest.raises(ValueError, match=f"a part of an answer's 'content', from '{lost}"):
        marked(own, write_rows(tmp_path / "a.jsonl", {"prompt": "Q", "completion": answer}))


def test_an_answer_that_a_template_only_respaces_is_learned(own: Path, tmp_path: Path) -> None:
    adopt_template(own, "Qwen3.5-4B", "<|im_end|>")
    inline = {"prompt": "Q", "completion": "<think>WHY</think> Ä\u00a0"}
    apart = {"messages": [user("Q"), assistant("\u3000Ä", reasoning="WHY", reasoning_content="")]}
    for text in marked(own, write_rows(tmp_path / "a.jsonl", inline, apart)):
        assert "<think>\n«WHY\n</think>\n\n" in text


def test_a_call_or_a_turn_that_a_template_cannot_write_is_refused(
    own: Path, tmp_path: Path
) -> None:
    (own / "chat_template.jinja").write_text("{% if tools %}<tool_call>{% endif %}" + CHAT)
    row = {"messages": [user("a"), call({})], "tools": TOOLS}
    with pytest.raises(ValueError, match="leaves out the call of 'weather'"):
        marked(own, write_rows(tmp_path / "a.jsonl", row))
    adopt_template(own, "Qwen-Qwen3-0.6B", "<|im_end|>")
    row = {"messages": [user("a"), assistant("b"), assistant("c")]}
    with pytest.raises(ValueError, match="follows another; join the two"):
        marked(own, write_rows(tmp_path / "a.jsonl", row))


def test_reasoning_that_later_turns_drop_is_learned(own: Path, tmp_path: Path) -> None:
    adopt_template(own, "Qwen-Qwen3-0.6B", "<|im_end|>")
    messages = [user("a"), assistant("b", reasoning_content="WHY"), user("c"), assistant("d")]
    first, second = marked(own, write_rows(tmp_path / "a.jsonl", {"messages": messages}))
    assert first.endswith("assistant\n«<think>\nWHY\n</think>\n\nb<|im_end|>»")
    assert "WHY" not in second
    assert re.findall("«(.*?)»", second, re.DOTALL) == ["<think>\n\n</think>\n\nd<|im_end|>"]


@pytest.mark.parametrize(
    "name",
    [
        "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
        "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
        "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
        "google-gemma-4-31B-it",
    ],
)
def test_a_template_whose_answer_does_not_continue_its_prompt_is_refused(
    own: Path, tmp_path: Path, name: str
) -> None:
    adopt_template(own, name, "<end>")
    with pytest.raises(ValueError, match=r"line 1: the chat template prompts with .* raw prompt"):
        marked(own, write_rows(tmp_path / "a.jsonl", {"prompt": "a", "completion": "b"}))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "a", "answer": "b"}, "a row needs .* has 'question', 'answer'"),
        ({"prompt": "a"}, "'completion' is missing"),
        ({"prompt": "a", "completion": " "}, "'completion' is empty"),
        ({"prompt": "a", "completion": 4}, "'completion' must be text, not number"),
        ({"prompt": "a", "completion": "b<end>c"}, "the answer holds '<end>'"),
        ({"messages": []}, "nothing is supervised"),
        ({"messages": [user("a")]}, "nothing is supervised"),
        ({"messages": [assistant("a")]}, "the first message answers nothing"),
        ({"messages": [user("a"), assistant(None)]}, r"messages\[1\]: the assistant says nothing"),
        ({"messages": [{"role": "gpt", "content": "a"}]}, r"messages\[0\]: the role .* 'gpt'"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, ".* a part is 'image'"),
        ({"messages": [user("a"), call("[1]")]}, ".* arguments must be a JSON object"),
        ({"messages": [user("a"), assistant("b")], "tools": [{}]}, "tool 0 has no name"),
        ({"input_ids": [1, 259]}, r"input_ids\[1\] is '259', .* from 0 to 258"),
        ({"input_ids": [1, 2.5]}, r"input_ids\[1\] is '2.5'"),
        ({"input_ids": [1, 2], "labels": [1]}, "there are 1 'labels' for 2"),
        ({"input_ids": [1, 2], "labels": [1, -100]}, "nothing is supervised"),
        ({"input_ids": [1, 2], "loss_mask": [1, 0]}, "nothing is supervised"),
        ({"input_ids": [1, 2], "seq_lengths": [1, 1]}, "'seq_lengths' is not supported"),
        ({"text": "<image>", "images": ["a.png"]}, "only text .* has 'images'"),
        (
            {"messages": [user("a"), assistant("b", reasoning_content="c")]},
            "the chat template leaves out the 'reasoning_content'",
        ),
        ({"input_ids": []}, "nothing is supervised"),
        ({"text": "a" * 1023}, "it reaches 1025 tokens, and the model's context length is 1024"),
        ("text", "a row must be a JSON object, not string"),
    ],
)
def test_a_bad_row_is_named_by_its_line(model: Path, tmp_path: Path, row: Any, cause: str) -> None:
    data = write_rows(tmp_path / "a.jsonl", {"text": "fine"}, row)
    with pytest.raises(ValueError, match=f"a.jsonl: line 2: {cause}"):
        heddle.llm.read_examples(model, data)


@pytest.mark.parametrize(
    ("name", "text", "causes"),
    [
        (
            "a.jsonl",
            '{"text": "a"\n\n{"text": "a"}\n{}',
            ["line 1: the JSON", "line 4:", "2 of its 3"],
        ),
        ("a.jsonl", "{}\n" * 50, [*(f"line {i + 1}:" for i in range(10)), "50 of its 50"]),
        (
            "a.json",
            '[\n{"text": "a"},\n{"text":\n1},\n{"text": "b"}',
            ["line 3:", "line 5: the file"],
        ),
        ("a.json", '[{"text": "a"}, {"text": "a"}, {"text": 1}]', ["line 1, row 3: 'text'"]),
        ("a.json", '[{"text": "a"},\n"b"]', ["line 2: a row must be a JSON object"]),
        ("a.csv", 'text\n"a\nb"\nc, d\n', ["line 4: the count of cells is 2"]),
        (
            "a.csv",
            "messages\n\"[{'role': 'user'}]\"\n",
            ["line 2: messages: the JSON is malformed"],
        ),
        ("a.csv", 'text\na\n"b\n', ["line 3: a quote is never closed; close it, or use JSON"]),
        ("a.csv", "question,answer\na,b\n", ["line 1: 'question,answer' is neither"]),
        ("a.csv", "question,kind\na,text\nb,c\n", ["line 1: 'question,kind' is neither"]),
        ("a.csv", "prompt,completion\n", ["the file has no rows"]),
    ],
)
def test_bad_files(model: Path, tmp_path: Path, name: str, text: str, causes: list[str]) -> None:
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=name) as raised:
        heddle.llm.read_examples(model, tmp_path / name)
    for line, cause in zip(str(raised.value).splitlines(), causes, strict=True):
        assert cause in line


def test_truncation_that_leaves_nothing_is_refused(model: Path, tmp_path: Path) -> None:
    data = write_rows(tmp_path / "a.jsonl", {"prompt": "a" * 50, "completion": "b"})
    with pytest.raises(ValueError, match="line 1: nothing is supervised in the first 40 tokens"):
        heddle.llm.read_examples(model, data, max_length=40, truncate=True)
    with pytest.raises(ValueError, match="max_length must be from 2 to .* 1024"):
        heddle.llm.read_examples(model, data, max_length=1025)
