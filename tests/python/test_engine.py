"""Many requests at once. Each must get what it would get alone."""

import contextlib
import gc
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from llamas import (
    HYBRID,
    edit_json,
    greedy,
    random_ids,
    save_byte_tokenizer,
    save_llama,
    save_random,
    smollm2_folder,
)
from transformers import LlamaForCausalLM, Qwen3_5TextConfig

import heddle
from heddle.llm import Engine, Grammar

Job = tuple[list[int], dict[str, Any]]
ENDLESS = {"max_tokens": 1 << 40}


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("model")
    save_llama(folder, max_position_embeddings=1 << 16)
    save_byte_tokenizer(folder)
    return folder


@pytest.fixture
def model(folder: Path, device: str) -> heddle.llm.Model:
    return heddle.llm.load(folder, device=device)


def mixed_jobs(count: int) -> list[Job]:
    """Prompts of many lengths, some with a common start, and every way of sampling."""
    choose = random.Random(count)
    common = random_ids(70).tolist()
    ways = [
        {},
        {"temperature": 1.0},
        {"temperature": 0.8, "top_k": 20, "top_p": 0.8},
        {"temperature": 1.2, "repetition_penalty": 1.4, "frequency_penalty": 0.3, "logprobs": 2},
    ]
    return [
        (
            common[: choose.choice([0, 0, 33, 70])]
            + random_ids(choose.randint(1, 150), seed=i).tolist(),
            {"max_tokens": choose.randint(1, 70), "seed": i} | choose.choice(ways),
        )
        for i in range(count)
    ]


def assert_as_alone(engine: Engine, model: heddle.llm.Model, jobs: list[Job]) -> None:
    requests = [engine.submit(prompt, **options) for prompt, options in jobs]
    together = [request.result().token_ids for request in requests]
    assert together == [model.generate(prompt, **options).token_ids for prompt, options in jobs]
    assert_idle(engine)


def assert_idle(engine: Engine) -> None:
    stats = engine.stats()
    assert (stats.waiting, stats.running, stats.free_pages) == (0, 0, stats.total_pages)


def test_64_requests_give_the_tokens_that_each_gives_alone(model: heddle.llm.Model) -> None:
    with Engine(model, max_sequences=64, max_step_tokens=256) as engine:
        assert_as_alone(engine, model, mixed_jobs(64))
        stats = engine.stats()
        assert stats.steps < stats.generated_tokens / 8
        assert stats.cached_tokens > 0 and stats.preemptions == 0


@pytest.mark.parametrize("shares", [True, False])
def test_preemption_changes_no_token(model: heddle.llm.Model, shares: bool) -> None:
    jobs = [(prompt[:90], options | {"max_tokens": 200}) for prompt, options in mixed_jobs(12)]
    with Engine(model, cache_tokens=512, max_step_tokens=64, share_prefixes=shares) as engine:
        assert_as_alone(engine, model, jobs)
        assert engine.stats().preemptions > 0


def test_recurrent_states_follow_their_sequences(tmp_path: Path, device: str) -> None:
    save_random(tmp_path, Qwen3_5TextConfig(**HYBRID))
    model = heddle.llm.load(tmp_path, device=device)
    with Engine(model, max_sequences=64, max_step_tokens=256) as engine:
        assert_as_alone(engine, model, mixed_jobs(64))
        assert engine.stats().cached_tokens == 0
    jobs = [(prompt[:90], options | {"max_tokens": 150}) for prompt, options in mixed_jobs(8)]
    with Engine(model, max_sequences=5, cache_tokens=512, max_step_tokens=64) as engine:
        assert_as_alone(engine, model, jobs)
        assert engine.stats().preemptions > 0


def test_a_long_prompt_is_read_between_others_tokens(model: heddle.llm.Model) -> None:
    with Engine(model, max_step_tokens=16) as engine:
        decoding = engine.submit([1], **ENDLESS)
        next(decoding)
        reading = engine.submit(random_ids(1500).tolist(), max_tokens=1)
        reading.result()
        decoding.cancel()
        count = len(decoding.result().token_ids)
        # The prompt took a hundred steps, and the other had a token from each.
        assert count >= 99 and count >= engine.stats().steps - 2


def test_prefixes_are_shared_and_outlive_their_requests(
    folder: Path, model: heddle.llm.Model
) -> None:
    oracle = LlamaForCausalLM.from_pretrained(folder)
    prompt = random_ids(100).tolist()

    def cached(ids: list[int]) -> int:
        answer = engine.submit(ids, max_tokens=40).result()
        assert answer.token_ids == greedy(oracle, ids, 40)
        return answer.cached_tokens

    with Engine(model, cache_tokens=512) as engine:
        assert cached(prompt) == 0
        assert cached(prompt) == 96
        assert cached(prompt[:96]) == 64
        assert cached(prompt + greedy(oracle, prompt, 40) + [1]) == 128
        assert cached(prompt[:40] + [0] + prompt[41:]) == 32
        assert cached(prompt[32:]) == 0
        assert cached(random_ids(470, seed=2).tolist()) == 0
        assert cached(prompt) == 0
        assert_idle(engine)


def test_cancelling_frees_the_pages(model: heddle.llm.Model) -> None:
    with Engine(model, max_sequences=2, max_step_tokens=8) as engine:
        decoding = engine.submit([1, 2], **ENDLESS)
        reading = engine.submit(random_ids(60000).tolist())
        waiting = engine.submit([3])
        next(decoding)
        for request in (waiting, reading, decoding):
            request.cancel()
            assert request.result().finish_reason == "cancelled"
        assert reading.result().token_ids == waiting.result().token_ids == []
        assert_idle(engine)

        next(engine.submit([1], **ENDLESS))  # Dropping the handle cancels too.
        assert engine.submit([1], max_tokens=5).result().finish_reason == "length"
        assert_idle(engine)
        left = engine.submit([1], **ENDLESS)
    assert left.result().finish_reason == "cancelled"
    with pytest.raises(ValueError, match="closed"):
        engine.submit([1])


def test_the_cache_bounds_the_context(model: heddle.llm.Model) -> None:
    with Engine(model, cache_tokens=64) as engine:
        assert engine.context_length == 64
        answer = engine.submit([1] * 50, **ENDLESS).result()
        assert (len(answer.token_ids), answer.finish_reason) == (14, "length")
        assert list(engine.submit([1], max_tokens=0)) == []
        with pytest.raises(ValueError, match="64 tokens leaves no room"):
            engine.submit([1] * 64)
    for options in (
        {"max_sequences": 0},
        {"max_sequences": 9, "max_step_tokens": 8},
        {"context_length": 1 << 20},
    ):
        with pytest.raises(ValueError, match=list(options)[-1]):
            Engine(model, **options)


def test_a_failure_ends_only_its_own_request(folder: Path, model: heddle.llm.Model) -> None:
    model.state_dict()["model.embed_tokens.weight"][258].fill_(float("nan"))
    options = {"max_tokens": 30, "logit_bias": {258: -100.0}}
    with Engine(model) as engine:
        good, bad = engine.submit([1, 2], **options), engine.submit([1, 258])
        with pytest.raises(RuntimeError, match="are NaN"):
            list(bad)
        expected = model.generate([1, 2], **options).token_ids
        assert good.result().token_ids == expected
        assert engine.submit([1, 2], **options).result().token_ids == expected
        assert_idle(engine)


def test_other_threads_and_engines_share_the_device(model: heddle.llm.Model, device: str) -> None:
    def serve(count: int) -> None:
        with Engine(model) as engine:
            engine.warm_up()
            assert_as_alone(engine, model, mixed_jobs(count))

    with ThreadPoolExecutor() as pool:
        served = [pool.submit(serve, count) for count in (9, 10)]
        while not all(one.done() for one in served):
            assert (heddle.ones(8, device=device) * 2).sum().item() == 16
        for one in served:
            one.result()


def test_text_comes_in_whole_characters_and_ends_before_a_stop_string(
    folder: Path, device: str
) -> None:
    text = "a 🧵 né STOP? no, STOPPED here"

    def pieces(**options: Any) -> list[str]:
        request = engine.submit([1], grammar=Grammar.literal(text), **options)
        all_pieces = [token.text for token in request]
        assert "".join(all_pieces) == request.result().text
        return all_pieces

    with Engine.load(folder, device=device) as engine:
        assert pieces()[:7] == ["a", " ", "", "", "", "🧵", " "]
        assert "".join(pieces()) == text
        assert "".join(pieces(stop=["STOPPED", "never"])) == "a 🧵 né STOP? no, "
        assert "".join(pieces(stop=["OP?", "né STOP?"])) == "a 🧵 "
        assert "".join(pieces(stop="here and there")) == text
        assert "".join(pieces(stop="🧵")) == "a "
        assert "".join(pieces(stop="né S", max_tokens=10)) == "a 🧵 né"
        assert "".join(pieces(max_tokens=4)) == "a \ufffd"


def test_constrained_and_free_requests_run_together(
    folder: Path, tmp_path: Path, device: str
) -> None:
    schema = {
        "$defs": {"thread": {"enum": ["warp", "weft"]}},
        "type": "object",
        "properties": {
            "threads": {"type": "array", "items": {"$ref": "#/$defs/thread"}, "maxItems": 4},
            "woven": {"type": "boolean"},
        },
        "required": ["threads", "woven"],
        "additionalProperties": False,
    }
    with Engine.load(folder, device=device) as engine:
        free = engine.submit([1], max_tokens=200)
        options = {"grammar": Grammar.json_schema(schema), "temperature": 2, "top_k": 5}
        requests = [engine.submit([1], seed=i, **options) for i in range(12)]
        for request in requests:
            assert request.result().finish_reason == "stop"
            value = json.loads(request.result().text)
            assert set(value) == {"threads", "woven"} and set(value["threads"]) <= {"warp", "weft"}
        assert free.result().text == engine.submit([1], max_tokens=200).result().text


def test_a_stop_token_waits_for_the_grammar(tmp_path: Path) -> None:
    save_llama(tmp_path, eos_token_id=256)
    save_byte_tokenizer(tmp_path)
    either = Grammar.one_of([Grammar.literal("ab"), Grammar.literal("abc")])
    with Engine.load(tmp_path) as engine:
        for bias, text in ((100.0, "ab"), (-100.0, "abc")):
            answer = engine.submit(
                [1], grammar=either, logit_bias={256: bias}, skip_special_tokens=False
            ).result()
            assert (answer.text, answer.finish_reason, len(answer.token_ids)) == (text, "stop", 3)


def test_the_plan_bounds_what_is_taken(folder: Path, device: str) -> None:
    options = {"device": device, "cache_tokens": 8192, "max_sequences": 8}
    before = heddle.Device(device).memory_stats().allocated_bytes
    heddle.Device(device).reset_peak()
    plan = heddle.llm.plan_memory(folder, **options)
    assert heddle.Device(device).memory_stats().peak_allocated_bytes == before
    oracle = LlamaForCausalLM.from_pretrained(folder)
    assert plan.weight_bytes == sum(parameter.nbytes for parameter in oracle.parameters())
    assert plan.cache_bytes == 8192 * 2 * 2 * 2 * 16 * 4
    with Engine.load(folder, **options) as engine:
        for request in [
            engine.submit(random_ids(4000, seed=i).tolist(), max_tokens=4, logprobs=1)
            for i in range(2)
        ]:
            request.result()
        taken = heddle.Device(device).memory_stats().peak_allocated_bytes - before
    assert plan.weight_bytes + plan.cache_bytes < taken <= plan.total_bytes


@pytest.fixture
def budget(device: str) -> Any:
    """Leaves the device that many more bytes."""
    own = heddle.Device(device)
    ballast = []

    def leave(count: int) -> None:
        gc.collect()
        own.empty_cache()
        reserved = own.memory_stats().reserved_bytes
        # Earlier tests leave gaps between live buffers, which would add to the room.
        own.memory_guard().set_budget(reserved)
        with contextlib.suppress(heddle.OutOfMemoryError):
            for _ in range(own.memory_stats().cached_bytes // (2 << 20)):
                ballast.append(heddle.empty(2 << 20, dtype=heddle.uint8, device=own))
        own.memory_guard().set_budget(reserved + count)

    yield leave
    own.memory_guard().set_budget(None)


def test_a_plan_that_fits_can_fill_its_cache(tmp_path: Path, device: str, budget: Any) -> None:
    save_llama(tmp_path, max_position_embeddings=1 << 16, num_key_value_heads=4, head_dim=128)
    save_byte_tokenizer(tmp_path)
    budget(100 << 20)
    with Engine.load(tmp_path, device=device, max_step_tokens=256) as engine:
        tokens = engine.stats().total_pages * engine.stats().page_tokens
        assert 4000 < tokens < 1 << 16
        for seed in range(tokens // 250 + 9):  # The prefixes that are kept make the cache grow.
            engine.submit(random_ids(250, seed=seed).tolist(), max_tokens=1).result()
        assert len(engine.submit([1] * (tokens - 3), **ENDLESS).result().token_ids) == 3


def test_a_cache_that_cannot_grow_preempts(tmp_path: Path, device: str, budget: Any) -> None:
    save_llama(tmp_path, max_position_embeddings=1 << 16, num_key_value_heads=4, head_dim=256)
    model = heddle.llm.load(tmp_path, device=device)
    prompts = [random_ids(200, seed=i).tolist() for i in range(4)]
    expected = [model.generate(prompt, max_tokens=150).token_ids for prompt in prompts]
    with Engine(model, max_sequences=4, max_step_tokens=32) as engine:
        engine.submit([1], max_tokens=1).result()
        budget(12 << 20)
        requests = [engine.submit(prompt, max_tokens=150) for prompt in prompts]
        assert [request.result().token_ids for request in requests] == expected
        assert engine.stats().preemptions > 0
        with pytest.raises(heddle.OutOfMemoryError):
            engine.submit([1] * 5000).result()
        assert engine.submit(prompts[0], max_tokens=150).result().token_ids == expected[0]
        assert_idle(engine)


def test_short_memory_means_fewer_sequences(tmp_path: Path, device: str, budget: Any) -> None:
    wide = {"linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    save_random(tmp_path, Qwen3_5TextConfig(**(HYBRID | wide)))
    budget(150 << 20)
    plan = heddle.llm.plan_memory(tmp_path, device=device, max_step_tokens=128)
    assert 1 < plan.max_sequences < 16 and plan.total_bytes < plan.free_bytes


def test_a_request_keeps_its_engine(folder: Path) -> None:
    assert len(list(Engine.load(folder).submit([1], max_tokens=20))) == 20


def test_further_stop_tokens(folder: Path) -> None:
    with Engine.load(folder) as engine:
        tokens = engine.submit([1], max_tokens=9).result().token_ids
        cut = engine.submit([1], stop_ids=[tokens[4]], ignore_eos=True).result()
        assert (cut.token_ids, cut.finish_reason) == (tokens[: tokens.index(tokens[4]) + 1], "stop")
        assert not engine.model.takes_images


def test_a_model_that_cannot_fit_is_refused_before_it_is_read(
    tmp_path: Path, device: str, budget: Any
) -> None:
    if heddle.Device(device).memory_info().total_bytes == heddle.MemoryInfo.UNKNOWN:
        budget(1 << 30)
    save_llama(tmp_path)
    edit_json(tmp_path / "config.json", num_hidden_layers=1000)
    with pytest.raises(heddle.OutOfMemoryError, match=r"needs \d+ MiB .* MiB free"):
        Engine.load(tmp_path, device=device, cache_tokens=1 << 29)


def test_exit_with_requests_running(folder: Path, device: str) -> None:
    program = f"""
import heddle
engine = heddle.llm.Engine.load({str(folder)!r}, device={device!r})
requests = [engine.submit([i], max_tokens=60000) for i in range(4)]
next(requests[0])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_example_streams_and_cancels() -> None:
    root = Path(__file__).parents[2]
    assert len((root / "examples/streaming.cpp").read_text().splitlines()) < 40
    program = Path(os.environ.get("HEDDLE_PROGRAM", "build/bin/heddle")).with_name(
        "example_streaming"
    )
    command = [program, smollm2_folder(), "Explain at length why the sky is blue."]
    text, reason = subprocess.check_output(command, text=True).splitlines()
    assert "sky" in text and text.endswith(".") and reason == "cancelled"
