"""SmolLM2 learns the shipped orders, on the CPU unless HEDDLE_DEVICE names another."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import torch
from llamas import smollm2_folder
from peft import PeftModel
from serving import PROGRAM
from transformers import AutoModelForCausalLM, AutoTokenizer

import heddle

EXAMPLE = Path(__file__).parents[2] / "examples" / "finetune"
DEVICE = os.environ.get("HEDDLE_DEVICE", "cpu")
# The model's own system message would double the tokens.
SYSTEM = "Orders"
LONGEST_ANSWER = 14


def answer_all(model: heddle.llm.Model, prompts: list[list[int]]) -> list[list[int]]:
    with heddle.llm.Engine(model, cache_tokens=2048, context_length=64) as engine:
        requests = [engine.submit(ids, max_tokens=LONGEST_ANSWER, temperature=0) for ids in prompts]
        return [request.result().token_ids for request in requests]


def test_smollm2_learns_to_write_orders_that_it_has_not_seen(tmp_path: Path) -> None:
    folder = smollm2_folder()
    rows = [
        json.loads(line) for line in (EXAMPLE / "orders_held_out.jsonl").read_text().splitlines()
    ]
    seen = (EXAMPLE / "orders.jsonl").read_text()
    assert not any(word in seen for row in rows for word in row["completion"].split(" | ")[1:3])
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    chats = [
        [{"role": "system", "content": SYSTEM}, {"role": "user", "content": row["prompt"]}]
        for row in rows
    ]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]

    def exact_share(answers: list[list[int]]) -> float:
        texts = tokenizer.batch_decode(answers, skip_special_tokens=True)
        return sum(t == row["completion"] for t, row in zip(texts, rows, strict=True)) / len(rows)

    model = heddle.llm.load(folder, device=DEVICE, dtype=heddle.float32)
    assert exact_share(answer_all(model, prompts)) < 0.1
    flags = f"--system {SYSTEM} --device {DEVICE} --dtype f32 --epochs 1 --batch-size 4 --lr 5e-4"
    files = ["--data", str(EXAMPLE / "orders.jsonl"), "--out", str(tmp_path)]
    subprocess.run([str(PROGRAM), "finetune", folder, *files, *flags.split()], check=True)
    heddle.llm.load_adapter(model, tmp_path)
    answers = answer_all(model, prompts)
    assert exact_share(answers) > 0.9

    # One pass shows whether each token is the one that PEFT would choose after those before it.
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    oracle = PeftModel.from_pretrained(base, tmp_path)
    whole = [torch.tensor(prompt + answer) for prompt, answer in zip(prompts, answers, strict=True)]
    with torch.no_grad():
        chosen = oracle(torch.nn.utils.rnn.pad_sequence(whole, batch_first=True)).logits.argmax(-1)
    for row, prompt, answer in zip(chosen, prompts, answers, strict=True):
        assert row[len(prompt) - 1 :][: len(answer)].tolist() == answer
