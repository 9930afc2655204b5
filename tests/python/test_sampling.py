"""Sampling on the device, against transformers' logits processors."""

from collections import Counter
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from llamas import random_ids, save_llama

import heddle

VOCABULARY = 9001
PROMPT = random_ids(12, vocabulary=VOCABULARY).tolist()


@pytest.fixture(scope="module")
def saved(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Any]:
    folder = tmp_path_factory.mktemp("model")
    return folder, save_llama(folder, vocab_size=VOCABULARY)


@pytest.fixture
def engine(saved: tuple[Path, Any], device: str) -> Any:
    with heddle.llm.Engine(heddle.llm.load(saved[0], device=device)) as engine:
        yield engine


def first_tokens(engine: heddle.llm.Engine, seeds: int, **options: Any) -> list[int]:
    requests = [engine.submit(PROMPT, max_tokens=1, seed=i, **options) for i in range(seeds)]
    return [request.result().token_ids[0] for request in requests]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.0, "top_k": 1},
        {"temperature": 1e5, "top_k": 7},
        {"temperature": 3.0, "top_k": 4000},
        {"temperature": 0.3, "top_p": 0.9},
        {"temperature": 2.0, "top_p": 0.3},
        {"temperature": 1.0, "top_p": 1e-9},
        {"temperature": 1.5, "min_p": 0.3},
        {"temperature": 2.0, "top_k": 20, "top_p": 0.6},
        {"temperature": 0.9, "top_k": 300, "top_p": 0.95, "min_p": 0.1},
    ],
    ids=str,
)
def test_truncation_keeps_what_transformers_keeps(
    saved: tuple[Path, Any], engine: heddle.llm.Engine, options: dict[str, Any]
) -> None:
    scores = saved[1](torch.tensor([PROMPT])).logits[:, -1].double()
    for name, warper in (
        ("temperature", transformers.TemperatureLogitsWarper),
        ("top_k", transformers.TopKLogitsWarper),
        ("top_p", transformers.TopPLogitsWarper),
        ("min_p", transformers.MinPLogitsWarper),
    ):
        scores = warper(options[name])(None, scores) if name in options else scores
    kept = set(scores[0].isfinite().nonzero().flatten().tolist())
    # A seed fixes each token's noise, so barring the others by hand must give the very same draws.
    temperature = options["temperature"]
    drawn = first_tokens(engine, 150, **options)
    if temperature < 100:
        bias = {token: -1e6 for token in range(VOCABULARY) if token not in kept}
        assert drawn == first_tokens(engine, 150, temperature=temperature, logit_bias=bias)
    assert set(drawn) == kept if len(kept) < 16 else set(drawn) <= kept


def test_equal_logits_stay_together(tmp_path: Path, device: str) -> None:
    save_llama(tmp_path, vocab_size=VOCABULARY)
    model = heddle.llm.load(tmp_path, device=device)
    model.state_dict()["lm_head.weight"].zero_()
    with heddle.llm.Engine(model) as engine:
        bias = {5: 2.0, 6: 1.0, 7: 1.0}
        assert set(first_tokens(engine, 60, temperature=1, top_k=2, logit_bias=bias)) == {5, 6, 7}
        assert first_tokens(engine, 9, temperature=1, top_p=0.1) == first_tokens(
            engine, 9, temperature=1
        )


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 0.4},
        {"repetition_penalty": 1.3, "logit_bias": {17: 9.0, 18: 8.0}},
        {"presence_penalty": 3.0, "logit_bias": {17: 9.0, 18: 8.0}},
        {
            "frequency_penalty": 0.7,
            "presence_penalty": -1.0,
            "logit_bias": {17: 9.0, PROMPT[0]: 9.0},
        },
    ],
    ids=str,
)
def test_penalties(
    saved: tuple[Path, Any], engine: heddle.llm.Engine, options: dict[str, Any]
) -> None:
    beside = engine.submit(PROMPT, max_tokens=24)
    answer = engine.submit(PROMPT, max_tokens=24, logprobs=0, **options).result()
    rows = saved[1](torch.tensor([PROMPT + answer.token_ids])).logits[0, len(PROMPT) - 1 : -1]
    repetition = transformers.RepetitionPenaltyLogitsProcessor(
        options.get("repetition_penalty", 1.0)
    )
    for i, row in enumerate(rows):
        token, earlier = answer.token_ids[i], answer.token_ids[:i]
        assert answer.logprobs[i] == pytest.approx(float(row.log_softmax(0)[token]), abs=1e-3)
        scores = row.clone()
        for other, bias in options.get("logit_bias", {}).items():
            scores[other] += bias
        scores = repetition(torch.tensor([PROMPT + earlier]), scores[None])[0]
        for other, times in Counter(earlier).items():
            scores[other] -= (
                options.get("presence_penalty", 0) + options.get("frequency_penalty", 0) * times
            )
        assert token == scores.argmax()
    alone = engine.submit(PROMPT, max_tokens=24).result().token_ids
    assert beside.result().token_ids == alone != answer.token_ids


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"top_k": -1}, "top_k"),
        ({"top_p": 1.5}, "top_p"),
        ({"min_p": float("nan")}, "min_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"frequency_penalty": float("inf")}, "frequency_penalty"),
        ({"logit_bias": {VOCABULARY: 1.0}}, "9001 of logit_bias"),
        ({"logprobs": 21}, "logprobs must be from 0 to 20"),
        ({"stop": [""]}, "stop string"),
        ({"stop": "x"}, "has a tokenizer"),
        ({"images": [heddle.zeros(3, 8, 8, dtype=heddle.uint8)]}, "takes no images"),
    ],
)
def test_bad_options(engine: heddle.llm.Engine, options: dict[str, Any], part: str) -> None:
    with pytest.raises((ValueError, IndexError), match=part):
        engine.submit(PROMPT, **options)
