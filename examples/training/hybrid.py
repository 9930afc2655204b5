"""Trains a small hybrid model on the bytes of a text with Muon and AdamW, then continues a prompt.

Each step prints its number, the language model's loss and the indexers' loss.
"""

import argparse
import random
from pathlib import Path
from typing import Any

import heddle
from heddle import llm, optim

LAYERS: list[str | tuple[str, str]] = ["csa", ("hca", "moe"), "gated_delta", "csa"]
BATCH, CONTEXT = 8, 128
BALANCE_WEIGHT = 0.01


def make_optimizer(model: llm.Model, steps: int) -> optim.Optimizer:
    """Muon takes the layers' projections, and AdamW the rest."""
    matrices: list[heddle.Tensor] = []
    others: list[heddle.Tensor] = []
    for name, parameter in model.named_parameters():
        # Each group has a matrix of its own in o_a_proj, so that is no one matrix.
        is_projection = name.endswith("proj.weight") and "o_a_proj" not in name
        (matrices if is_projection else others).append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": matrices},
        {"params": others, "use_muon": False, "weight_decay": 0.0},
    ]
    optimizer = optim.Muon(groups, 5e-3, adjust_lr_fn="match_rms_adamw")
    optimizer.schedule = optim.LrSchedule.cosine(steps, 0.1).with_warmup(steps // 20 + 1)
    return optimizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("steps", type=int)
    parser.add_argument("--prompt", default="The ")
    parser.add_argument("--save", help="a folder for the trained model")
    options = parser.parse_args()
    text = options.text.read_bytes()
    if len(text) < CONTEXT:
        parser.error(f"the text has {len(text)} bytes, and needs {CONTEXT} or more")

    heddle.manual_seed(0)
    places = random.Random(0)
    # A query has its last 16 bytes, and 8 of up to 32 entries or every block of 16.
    model = llm.make_hybrid(
        256,
        64,
        LAYERS,
        heads=4,
        head_size=16,
        window=16,
        top_k=8,
        hca_ratio=16,
        index_heads=4,
        index_head_size=16,
        experts=4,
    )
    optimizer = make_optimizer(model, options.steps)

    for step in range(1, options.steps + 1):
        starts = [places.randrange(len(text) - CONTEXT + 1) for _ in range(BATCH)]
        examples = [llm.Example(list(text[start : start + CONTEXT])) for start in starts]
        # The indexers first learn from attention to every entry, before their choices count.
        losses = model.losses(examples, dense=step <= options.steps // 4)
        (losses.language + losses.indexer + BALANCE_WEIGHT * losses.balance).backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"{step} {losses.language.item():.4f} {losses.indexer.item():.4f}")

    if options.save:
        llm.save(model, options.save)
    prompt = options.prompt.encode()
    answer = model.generate(list(prompt), max_tokens=200, temperature=0.6, seed=0)
    print((prompt + bytes(answer.token_ids)).decode(errors="replace"))


if __name__ == "__main__":
    main()
