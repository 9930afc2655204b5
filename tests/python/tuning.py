"""A small chat model and data files, for tests of fine-tuning."""

import json
from pathlib import Path
from typing import Any

from llamas import save_byte_tokenizer, save_llama

import heddle

END = 257
CHAT = (
    "{{ bos_token }}{% if messages[0].role != 'system' %}[system]Usual.<end>\n{% endif %}"
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def save_base(folder: Path, template: str | None = CHAT, **settings: Any) -> Path:
    """A token for each byte, "<s>", "<end>", which stops it, and "<other>"."""
    save_llama(folder, **({"eos_token_id": END} | settings))
    tokenizer = save_byte_tokenizer(folder)
    tokenizer.add_special_tokens(["<end>", "<other>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder


def write_rows(path: Path, *rows: Any) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def marked(model: Path | str, data: Path, **options: Any) -> list[str]:
    """Each example's text, with what is supervised between « and »."""
    tokenizer = heddle.llm.Tokenizer.from_file(str(Path(model, "tokenizer.json")))
    texts = []
    for example in heddle.llm.read_examples(model, data, **options):
        text = ""
        for token, label in zip(example.ids, example.labels, strict=True):
            assert label in (token, -100)
            piece = tokenizer.decode([token], skip_special_tokens=False)
            text += piece if label == -100 else f"«{piece}»"
        texts.append(text.replace("»«", ""))
    return texts
