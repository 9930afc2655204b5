"""The family `deepseek_v4` against transformers, and hybrid models of every kind of layer."""

import json
import subprocess
from pathlib import Path

import hybrids
import pytest
import torch
import transformers
from adapters import save_peft
from hybrids import assert_near
from llamas import (
    assert_as_close_as_transformers,
    assert_decodes_as,
    edit_json,
    greedy,
    logits,
    random_ids,
    relative_error,
    save_byte_tokenizer,
)
from safetensors.torch import load_file, save_file
from serving import PROGRAM
from transformers.models.llama import modeling_llama as llama
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen3_5
from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen3_moe

import heddle
from heddle import llm

CSA, HCA = "compressed_sparse_attention", "heavily_compressed_attention"
# With enough index heads that no score is exactly zero.
V4 = {
    "vocab_size": 259,
    "hidden_size": 32,
    "moe_intermediate_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "head_dim": 16,
    "partial_rotary_factor": 0.25,
    "q_lora_rank": 16,
    "o_groups": 2,
    "o_lora_rank": 8,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "swiglu_limit": 1.0,
    "sliding_window": 9,
    "index_n_heads": 32,
    "index_head_dim": 8,
    "index_topk": 5,
    "max_position_embeddings": 1024,
    "eos_token_id": None,
}
LAYERS = {
    "layer_types": [CSA, HCA, "sliding_attention"],
    "mlp_layer_types": ["hash_moe", "moe", "moe"],
    "compress_rates": {CSA: 4, HCA: 48},
}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
VARIANTS = {
    "usual": LAYERS,
    "odd": LAYERS
    | {
        "compress_rates": {CSA: 3, HCA: 5},
        "hc_mult": 2,
        "mlp_bias": True,
        "scoring_func": "sigmoid",
        "tie_word_embeddings": True,
    },
    "older": {"compress_ratios": [0, 4, 128, 0], "num_hash_layers": 1, "rope_scaling": YARN},
}


def save_v4(folder, **changes):
    torch.manual_seed(0)
    config = transformers.DeepseekV4Config(**json.loads(json.dumps(V4 | (changes or LAYERS))))
    model = hybrids.shake(transformers.DeepseekV4ForCausalLM(config)).eval().requires_grad_(False)
    for name, table in model.named_buffers():
        if name.endswith("tid2eid"):
            table.copy_(
                torch.rand(len(table), config.n_routed_experts).argsort()[:, : table.size(1)]
            )
    model.save_pretrained(folder)
    return model


def assert_engine_gives(model, reference, lengths, count=12, **options):
    """The prompts run together and in chunks, and there are more of them than seats."""
    prompts = [random_ids(length, seed=length).tolist() for length in lengths]
    with llm.Engine(model, **({"max_step_tokens": 23, "max_sequences": 3} | options)) as engine:
        asked = {"max_tokens": count, "logprobs": 20, "ignore_eos": True, "temperature": 0}
        requests = [engine.submit(prompt, **asked) for prompt in prompts]
        for prompt, request in zip(prompts, requests, strict=True):
            tokens = list(request)
            ids = torch.tensor([prompt + [token.id for token in tokens[:-1]]])
            assert_decodes_as(reference(ids)[0, -count:], tokens)
        return engine.stats()


@pytest.mark.parametrize("variant", VARIANTS)
def test_deepseek_v4_prefill_and_decoding(tmp_path, device, variant):
    oracle = save_v4(tmp_path, **VARIANTS[variant])
    if variant == "older":
        older = V4 | VARIANTS[variant] | {"model_type": "deepseek_v4", "qk_rope_head_dim": 4}
        del older["partial_rotary_factor"]
        (tmp_path / "config.json").write_text(json.dumps(older))
    model = llm.load(tmp_path, device=device)
    shapes = [
        {name: tuple(x.shape) for name, x in each.state_dict().items()} for each in (model, oracle)
    ]
    assert shapes[0] == shapes[1]
    ids = random_ids(2, 150)
    assert relative_error(logits(model, ids), oracle(ids).logits) < 1e-4
    assert_engine_gives(model, lambda own: oracle(own).logits, [25, 1, 122, 43, 90])


@pytest.mark.parametrize("recomputes", [False, True])
def test_deepseek_v4_gradients(tmp_path, device, recomputes):
    oracle = save_v4(tmp_path).requires_grad_()
    model = llm.load(tmp_path, device=device)
    model.requires_grad_(True)
    rows = [random_ids(1, length, seed=length) for length in (61, 2, 103)]
    examples = [llm.Example(ids[0].tolist()) for ids in rows]
    loss = model.loss(examples, reduction="sum", checkpoint_activations=recomputes)
    loss.backward()
    expected = sum(oracle(ids, labels=ids).loss * (ids.size(1) - 1) for ids in rows)
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for name, parameter in model.named_parameters():
        assert (parameter.grad is None) == (".indexer." in name)
        if parameter.grad is not None:
            assert_near(parameter.grad, oracle.get_parameter(name).grad, name)


def test_deepseek_v4_in_sixteen_bits(tmp_path, device):
    # Every expert and entry is chosen, as rounding may rightly change a close choice.
    oracle = save_v4(tmp_path, **LAYERS, num_experts_per_tok=4, index_topk=64).bfloat16()
    oracle.save_pretrained(tmp_path)
    oracle.model.rotary_emb.__init__(oracle.config)
    assert_as_close_as_transformers(llm.load(tmp_path, device=device), oracle, random_ids(2, 60))


def test_deepseek_v4_from_the_command_line(tmp_path):
    oracle = save_v4(tmp_path)
    save_byte_tokenizer(tmp_path)
    prompt = "A heddle steers the threads of the warp, and a shuttle carries the weft."
    flags = ["--prompt", prompt, "--raw", "--max-tokens", "20", "--temperature", "0", "--json"]
    done = subprocess.run([PROGRAM, "generate", tmp_path, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    assert answer["token_ids"] == greedy(oracle, answer["prompt_ids"], 20)


def test_deepseek_v4_under_each_naming_and_saved_again(tmp_path):
    oracle, ids = save_v4(tmp_path), random_ids(1, 30)
    file = tmp_path / "model.safetensors"
    original = {
        name.removeprefix("model.")
        .replace("embed_tokens", "embed")
        .replace("hc_head.hc_", "hc_head_"): x
        for name, x in load_file(file).items()
    }
    for weights in (oracle.state_dict(), original | {"mtp.0.norm.weight": torch.ones(32)}):
        save_file(weights, file)
        model = llm.load(tmp_path)
        assert relative_error(logits(model, ids), oracle(ids).logits) < 1e-4
    llm.save(model, tmp_path / "again")
    again = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "again")
    torch.testing.assert_close(again.state_dict(), oracle.state_dict(), rtol=0, atol=0)


def test_deepseek_v4_with_an_adapter_in_an_engine(tmp_path):
    oracle = save_v4(tmp_path)
    adapted = save_peft(
        oracle, tmp_path / "lora", target_modules=["kv_proj", "q_b_proj", "o_b_proj"]
    )
    prompt, asked = random_ids(60).tolist(), {"max_tokens": 6, "logprobs": 20, "temperature": 0}
    with llm.Engine(llm.load(tmp_path), adapters={"a": tmp_path / "lora"}) as engine:
        requests = [engine.submit(prompt, adapter=name, **asked) for name in ("a", None)]
        for request, expected in zip(requests, (adapted, oracle), strict=True):
            tokens = list(request)
            ids = torch.tensor([prompt + [token.id for token in tokens[:-1]]])
            assert_decodes_as(expected(ids).logits[0, -6:], tokens)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"layer_types": [CSA, HCA]}, ValueError, "layer_types has 2 entries for 3 layers"),
        ({"layer_types": [CSA, HCA, "full_attention"]}, NotImplementedError, "full_attention"),
        ({"mlp_layer_types": ["dense"] * 3}, NotImplementedError, "dense"),
        ({"scoring_func": "tanh"}, NotImplementedError, "scoring_func"),
        ({"num_key_value_heads": 2}, NotImplementedError, "num_key_value_heads"),
        ({"n_shared_experts": 2}, NotImplementedError, "n_shared_experts"),
        (
            {"quantization_config": {"quant_method": "fp8"}},
            NotImplementedError,
            "quantization_config",
        ),
        ({"o_groups": 3}, ValueError, "config.json: 2 heads of 16 do not form 3 equal groups"),
        ({"num_experts_per_tok": 5}, ValueError, "cannot choose 5 of 4 experts"),
        ({"hc_mult": 9}, ValueError, "from 1 to 8 streams"),
        ({"index_n_heads": 3}, ValueError, "but the settings imply"),
    ],
)
def test_deepseek_v4_settings_that_are_refused(tmp_path, change, error, message):
    save_v4(tmp_path)
    edit_json(tmp_path / "config.json", **change)
    with pytest.raises(error, match=message):
        llm.load(tmp_path)


def test_deepseek_v4_with_a_table_of_absent_experts(tmp_path):
    oracle = save_v4(tmp_path)
    oracle.model.layers[0].mlp.gate.tid2eid[7, 1] = 4
    oracle.save_pretrained(tmp_path)
    with pytest.raises(
        ValueError, match=r"layers\.0\.mlp\.gate\.tid2eid names an expert outside the 4"
    ):
        llm.load(tmp_path)


def test_deepseek_v4_is_not_quantized(tmp_path):
    save_v4(tmp_path)
    with pytest.raises(
        NotImplementedError, match="cannot quantize a model of the family deepseek_v4"
    ):
        llm.load(tmp_path, quantize="nf4")


MIXED = [("csa", "moe"), "full", "gated_delta", "hca", "sliding", "csa"]
SIZES = {
    "heads": 2,
    "key_heads": 1,
    "head_size": 16,
    "groups": 2,
    "window": 9,
    "top_k": 5,
    "hca_ratio": 48,
}
SIZES |= {
    "index_heads": 32,
    "index_head_size": 8,
    "rotary_size": 4,
    "experts": 4,
    "expert_width": 16,
}


def make_mixed(device, layers=MIXED):
    heddle.manual_seed(0)
    model = llm.make_hybrid(259, 32, layers, **SIZES, device=device)
    return model, hybrids.shaken(model)


def mixed_reference(weights, ids, layers=MIXED, dense=False):
    """The logits and the indexers' losses, from the definitions and transformers' own layers."""
    common = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    full = transformers.LlamaConfig(**common, intermediate_size=96, attn_implementation="sdpa")
    linear = {
        "linear_num_value_heads": 2,
        "linear_num_key_heads": 1,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
    }
    experts = transformers.Qwen3MoeConfig(
        **common,
        experts_implementation="eager",
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=16,
        norm_topk_prob=True,
    )
    losses = []

    def below(prefix):
        return {
            name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)
        }

    def call(module, prefix, *inputs):
        return torch.func.functional_call(module, below(prefix), inputs, strict=True)

    def mixer(kind, at, x):
        if kind == "full":
            angles = llama.LlamaRotaryEmbedding(full)(x, torch.arange(x.size(1))[None])
            return call(llama.LlamaAttention(full, 0), at + "self_attn.", x, angles, None)[0]
        if kind == "gated_delta":
            return call(
                qwen3_5.Qwen3_5GatedDeltaNet(transformers.Qwen3_5TextConfig(**common, **linear), 0),
                at + "linear_attn.",
                x,
            )
        out, loss = hybrids.layer(
            below(at + "self_attn."),
            x,
            None,
            heads=2,
            groups=2,
            window=9,
            rotary=4,
            top_k=5,
            dense=dense,
        )
        losses.append(loss)
        return out

    def mlp(kind, at, x):
        return call(
            llama.LlamaMLP(full) if kind == "dense" else qwen3_moe.Qwen3MoeSparseMoeBlock(experts),
            at + "mlp.",
            x,
        )

    x = weights["model.embed_tokens.weight"][ids][:, :, None].expand(-1, -1, 4, -1)
    for i, layer in enumerate(layers):
        at, kinds = f"model.layers.{i}.", (layer, "dense") if isinstance(layer, str) else layer
        parts = zip(
            kinds, (mixer, mlp), ("attn_hc.", "ffn_hc."), ("input", "post_attention"), strict=True
        )
        for kind, sublayer, around, norm in parts:
            pre, post, mix = hybrids.hyper_gates(x, **below(at + around), eps=1e-6)
            normed = (
                hybrids.rms((pre[..., None] * x).sum(2)) * weights[f"{at}{norm}_layernorm.weight"]
            )
            x = mix @ x + post[..., None] * sublayer(kind, at, normed)[:, :, None]
    return hybrids.rms(x.mean(2)) * weights["model.norm.weight"] @ weights["lm_head.weight"].T, sum(
        losses
    )


@pytest.mark.parametrize(("dense", "recomputes"), [(False, False), (True, True)])
def test_a_hybrids_losses_and_gradients(device, dense, recomputes):
    model, state = make_mixed(device)
    weights = {name: x.double().requires_grad_() for name, x in state.items()}
    ids = random_ids(2, 57)
    examples = [llm.Example(row) for row in ids.tolist()]
    losses = model.losses(examples, dense=dense, checkpoint_activations=recomputes)
    (losses.language + losses.indexer).backward()
    scores, indexer = mixed_reference(weights, ids, dense=dense)
    language = torch.nn.functional.cross_entropy(scores[:, :-1].flatten(0, 1), ids[:, 1:].flatten())
    (language + indexer).backward()
    assert losses.language.item() == pytest.approx(language.item(), rel=1e-4)
    assert losses.indexer.item() == pytest.approx(indexer.item(), rel=1e-4)
    assert losses.balance.item() >= 2
    for name, parameter in model.named_parameters():
        assert_near(parameter.grad, weights[name].grad, name)


@pytest.mark.parametrize(
    "layers", [MIXED, ["sliding"], ["gated_delta"]], ids=["mixed", "sliding", "delta"]
)
def test_a_hybrid_in_an_engine(device, layers):
    model, state = make_mixed(device, layers)
    # Too few pages for three at once.
    stats = assert_engine_gives(
        model,
        lambda ids: mixed_reference(state, ids, layers)[0],
        [20, 31, 27, 1],
        count=80,
        cache_tokens=192,
    )
    assert stats.preemptions > 0


def test_summed_losses_keep_their_proportions():
    model, examples = make_mixed("cpu")[0], [llm.Example(random_ids(57).tolist())]
    mean, total = (model.losses(examples, reduction=how) for how in ("mean", "sum"))
    for part in ("language", "indexer", "balance"):
        assert getattr(total, part).item() == pytest.approx(56 * getattr(mean, part).item())


def test_autocast_leaves_generation_as_it_is():
    ids = random_ids(1, 57)

    def logprobs(model):
        return model.generate(ids[0].tolist(), max_tokens=4, logprobs=0).logprobs

    model, _ = make_mixed("cpu", ["hca"])
    with heddle.autocast("cpu", dtype=heddle.bfloat16), heddle.no_grad():
        inside, rounded = logprobs(model), logits(model, ids)
    assert inside == logprobs(model) == logprobs(make_mixed("cpu", ["hca"])[0])
    with heddle.no_grad():
        assert relative_error(rounded, logits(model, ids)) < 0.05


def test_a_model_without_such_layers_has_no_such_losses():
    losses = llm.make_hybrid(259, 32, ["full"], **SIZES).losses([llm.Example([1, 2, 3])])
    assert losses.indexer.item() == losses.balance.item() == 0


def test_a_hybrid_is_saved_and_loaded(tmp_path, monkeypatch):
    model, _ = make_mixed("cpu")
    monkeypatch.chdir(tmp_path)
    save_byte_tokenizer(tmp_path)
    llm.save(model, "saved")
    assert sorted(path.name for path in Path("saved").iterdir()) == [
        "config.json",
        "model.safetensors",
    ]
    save_byte_tokenizer(Path("saved"))
    llm.save(model, "saved")
    ids = random_ids(1, 57)
    with heddle.no_grad():
        assert torch.equal(logits(llm.load("saved", device="cpu"), ids), logits(model, ids))
    for key in ("sliding_window", "index_topk"):
        llm.save(model, "saved")
        edit_json(Path("saved/config.json"), **{key: None})
        with pytest.raises(ValueError, match=key):
            llm.load("saved")
    edit_json(Path("saved/config.json"), format_version=2)
    with pytest.raises(NotImplementedError, match="format_version"):
        llm.load("saved")


def test_a_hybrid_saved_in_format_1_still_loads():
    folder = Path(__file__).parents[1] / "llm" / "fixtures" / "hybrid-1"
    expected = load_file(folder / "expected.safetensors")
    model = llm.load(folder, dtype=heddle.float32)
    assert relative_error(logits(model, expected["ids"]), expected["logits"]) < 1e-4


def test_the_caches_bytes_for_each_token(tmp_path):
    """The figures of docs/hybrid.md."""

    def bytes_a_token(kind):
        sizes = {
            "heads": 16,
            "head_size": 128,
            "index_heads": 1,
            "index_head_size": 128,
            "mlp_width": 8,
        }
        llm.save(
            llm.make_hybrid(8, 8, [kind], **sizes, device="cpu", dtype=heddle.bfloat16), tmp_path
        )
        short, long = (
            llm.plan_memory(
                tmp_path, dtype=heddle.bfloat16, cache_tokens=n, max_sequences=1
            ).cache_bytes
            for n in (4096, 40_960)
        )
        return (long - short) / (40_960 - 4096)

    assert [bytes_a_token(kind) for kind in ("full", "csa", "hca", "sliding")] == [8192, 128, 8, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": []}, "the number of layers must be from 1 to 1024, not 0"),
        ({"layers": ["mamba"]}, "the mixer must be csa, hca, sliding, full or gated_delta"),
        ({"layers": [("csa", "sparse")]}, "the MLP must be dense or moe"),
        ({"width": 0}, "width must be from 1"),
        ({"groups": 3}, "2 heads of 16 do not form 3 equal groups"),
        ({"rotary_size": 10}, "from 2 to the index head size of 8, not 10"),
        ({"key_heads": 3}, "2 attention heads cannot share 3 key heads"),
        ({"experts_per_token": 5}, "cannot choose 5 of 4 experts"),
        ({"head_size": 512}, "a gated delta layer's head_size must be from 1 to 256"),
        ({"stop_ids": [259]}, "the stop id 259 is outside the vocabulary"),
    ],
)
def test_an_impossible_hybrid(change, message):
    with pytest.raises(ValueError, match=message):
        llm.make_hybrid(**({"vocabulary_size": 259, "width": 32, "layers": MIXED} | SIZES | change))
