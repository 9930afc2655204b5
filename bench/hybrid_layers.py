"""A CSA and an HCA layer inside hyper-connections, against transformers' `deepseek_v4`."""

import copy
import tempfile
from functools import partial
from typing import Any

import torch
import transformers
from measure import (
    Figure,
    Result,
    alternate,
    decoding_rate,
    gpu,
    heddle_seconds,
    own_copy,
    relative_error,
    require_close,
    torch_gpu_seconds,
)

import heddle
from heddle import nn

WIDTH, HEADS, HEAD_SIZE, TOP_K, TOKENS = 2048, 16, 128, 512, 4096
KINDS = {"csa": "compressed_sparse_attention", "hca": "heavily_compressed_attention"}
STEPS, VOCABULARY, NEW_TOKENS = 5, 256, 64


def make_config(**further: Any) -> Any:
    """Every other size is the default. Eager attention is the only kind that it has."""
    return transformers.DeepseekV4Config(
        hidden_size=WIDTH,
        num_attention_heads=HEADS,
        head_dim=HEAD_SIZE,
        index_topk=TOP_K,
        num_hidden_layers=len(KINDS),
        layer_types=list(KINDS.values()),
        attn_implementation="eager",
        **further,
    )


class Theirs:
    def __init__(self, tokens: int) -> None:
        from transformers.models.deepseek_v4 import modeling_deepseek_v4 as v4

        config = make_config()
        self.layers = torch.nn.ModuleList()
        for i in range(len(KINDS)):
            parts = [
                v4.DeepseekV4HyperConnection(config),
                v4.DeepseekV4RMSNorm(WIDTH),
                v4.DeepseekV4Attention(config, i),
            ]
            for name, value in torch.nn.ModuleList(parts).named_parameters():
                if not name.endswith(".weight"):
                    torch.nn.init.normal_(value, std=0.02 if name.endswith("fn") else 0.5)
            # The hyper-connection computes in f32, and transformers keeps its weights so.
            self.layers.append(
                torch.nn.ModuleList([parts[0], *(part.bfloat16() for part in parts[1:])])
            )
        self.layers.cuda()
        self.rotary = v4.DeepseekV4RotaryEmbedding(config).cuda()
        self.positions = torch.arange(tokens, device="cuda")[None]
        back = self.positions.T - self.positions
        near = (back >= 0) & (back < config.sliding_window)
        self.mask = torch.where(near, 0, -torch.inf).bfloat16()[None, None]

    def sublayer(self, parts: Any, x: torch.Tensor, angles: Any) -> Any:
        around, norm, attention = parts
        post, mix, collapsed = around(x)
        update = attention(norm(collapsed), angles, self.positions, self.mask)[0]
        return post.to(x.dtype)[..., None] * update[..., None, :] + mix.to(x.dtype).mT @ x

    def step(
        self, streams: torch.Tensor, gradient: torch.Tensor, sublayer: Any = None
    ) -> torch.Tensor:
        self.layers.zero_grad()
        streams.grad = None
        angles = {"compress": self.rotary(streams, self.positions, "compress")}
        x = streams
        for parts in self.layers:
            x = (sublayer or self.sublayer)(parts, x, angles)
        x.backward(gradient)
        return x.detach()


class Ours:
    def __init__(self, device: heddle.Device, theirs: Theirs) -> None:
        place: dict[str, Any] = {"device": device, "dtype": heddle.bfloat16}
        sizes: dict[str, Any] = {"heads": HEADS, "head_size": HEAD_SIZE, "top_k": TOP_K}
        rotary = nn.Rotary(HEAD_SIZE // 8, 160_000)
        self.parts = [
            (
                nn.HyperConnection(WIDTH, **place),
                nn.RMSNorm(WIDTH, 1e-6, **place),
                nn.CompressedAttention(WIDTH, kind, rotary=rotary, **sizes, **place),
            )
            for kind in KINDS
        ]
        self.layers = nn.ModuleList([nn.ModuleList(parts) for parts in self.parts])
        self.layers.load_state_dict(
            {name: own_copy(x) for name, x in theirs.layers.state_dict().items()}
        )

    def step(
        self, streams: heddle.Tensor, gradient: heddle.Tensor, learns_index: bool = False
    ) -> list[heddle.Tensor | None]:
        """The output and every gradient, which have to be held to be computed."""
        self.layers.zero_grad()
        streams.grad = None
        x, roots, gradients = streams, [], []
        for around, norm, attention in self.parts:
            mixing = around.read(x)
            if learns_index:
                update, loss = attention.forward_with_loss(norm(mixing.input))
                if loss.requires_grad:
                    roots.append(loss)
                    gradients.append(heddle.ones_like(loss))
            else:
                update = attention(norm(mixing.input))
            x = mixing.write(update)
        heddle.autograd.backward([x, *roots], [gradient, *gradients])
        return [
            x.detach(),
            streams.grad,
            *(parameter.grad for _, parameter in sorted(self.layers.named_parameters())),
        ]


def peak_bytes(ours: Ours, device: heddle.Device, tokens: int) -> int:
    """Of a step with the indexer's loss, beside the weights."""
    ours.layers.zero_grad()
    device.synchronize()
    device.reset_peak()
    before = device.memory_stats().allocated_bytes
    streams, gradient = (
        heddle.randn(1, tokens, 4, WIDTH, dtype=heddle.bfloat16, device=device) for _ in range(2)
    )
    held = ours.step(streams.requires_grad_(), gradient, learns_index=True)
    device.synchronize()
    del held
    return device.memory_stats().peak_allocated_bytes - before


def require_as_close(
    own: list[heddle.Tensor | None], theirs: Theirs, streams: torch.Tensor, gradient: torch.Tensor
) -> None:
    """The output and the gradients are within twice the peer's own error against f32."""

    def results(peer: Theirs, dtype: torch.dtype) -> list[torch.Tensor | None]:
        leaf = streams.detach().to(dtype).requires_grad_()
        out = peer.step(leaf, gradient.to(dtype))
        return [out, leaf.grad, *(x.grad for _, x in sorted(peer.layers.named_parameters()))]

    wide = copy.deepcopy(theirs)
    wide.layers.float()
    small = []
    for actual, rough, exact in zip(
        own, results(theirs, torch.bfloat16), results(wide, torch.float32), strict=True
    ):
        assert (actual is None) == (exact is None)
        if actual is None or rough is None or exact is None:
            continue
        if exact.numel() > 100:
            require_close(torch.from_dlpack(actual), exact, 2 * relative_error(rough, exact))
        else:
            small.append(torch.stack([torch.from_dlpack(actual).float(), rough.float(), exact]))
    # A few numbers say too little of the peer's error, so those count together.
    ours, peers, right = torch.cat(small, 1)
    require_close(ours, right, 2 * relative_error(peers, right))


def whole_layers(device: heddle.Device, notes: dict[str, object]) -> Figure:
    """With their experts too, as a model whose vocabulary is too small to count."""
    experts = {
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "mlp_layer_types": ["moe"] * len(KINDS),
    }
    config = make_config(vocab_size=VOCABULARY, eos_token_id=None, **experts)
    with torch.device("cuda"):
        peer = transformers.DeepseekV4ForCausalLM(config)
    ids = torch.randint(VOCABULARY, (1, TOKENS), device="cuda")

    def theirs() -> None:
        peer.zero_grad()
        peer(ids, labels=ids, use_cache=False).loss.backward()

    def peers_gradient() -> torch.Tensor:
        theirs()
        return torch.cat(
            [x.grad.flatten() for _, x in sorted(peer.named_parameters()) if x.grad is not None]
        )

    # The same weights in f32. RoPE's frequencies and the hyper-connections stay so throughout.
    narrowed = [x for name, x in peer.named_parameters() if "hc" not in name]
    for parameter in narrowed:
        parameter.data = parameter.data.bfloat16().float()
    exact = peers_gradient()
    peer.zero_grad()
    for parameter in narrowed:
        parameter.data = parameter.data.bfloat16()
    with tempfile.TemporaryDirectory() as folder:
        peer.save_pretrained(folder)
        model = heddle.llm.load(folder, device=device)
    model.requires_grad_(True)
    examples = [heddle.llm.Example(ids[0].tolist())]

    def ours() -> list[heddle.Tensor | None]:
        model.zero_grad()
        model.loss(examples).backward()
        return [x.grad for _, x in sorted(model.named_parameters())]

    gradient = torch.cat([torch.from_dlpack(x).flatten() for x in ours() if x is not None])
    require_close(gradient, exact, 2 * relative_error(peers_gradient(), exact))
    figure = alternate(
        lambda: TOKENS / heddle_seconds(device, ours, STEPS),
        lambda: TOKENS / torch_gpu_seconds(theirs, STEPS),
        rounds=7,
    )

    def peer_decodes(count: int) -> float:
        work = partial(peer.eval().generate, ids, max_new_tokens=count, do_sample=False)
        return torch_gpu_seconds(work, 1)

    rates = alternate(
        decoding_rate(model, ids[0].tolist(), NEW_TOKENS, 0),
        lambda: NEW_TOKENS / (peer_decodes(NEW_TOKENS + 1) - peer_decodes(1)),
        rounds=3,
    )
    notes["decoded_tokens_a_second"] = {"ours": rates.ours, "peer": rates.peer}
    return figure


def layers() -> Result:
    device = gpu()
    torch.manual_seed(0)
    theirs = Theirs(TOKENS)
    ours = Ours(device, theirs)
    streams, gradient = torch.randn(2, 1, TOKENS, 4, WIDTH, device="cuda").bfloat16().unbind()
    own_streams, own_gradient = own_copy(streams).requires_grad_(), own_copy(gradient)
    streams.requires_grad_()
    require_as_close(ours.step(own_streams, own_gradient), theirs, streams, gradient)

    def seconds(*inputs: Any) -> float:
        return heddle_seconds(device, lambda: ours.step(*inputs), STEPS)

    figure = alternate(
        lambda: TOKENS / seconds(own_streams, own_gradient),
        lambda: TOKENS / torch_gpu_seconds(lambda: theirs.step(streams, gradient), STEPS),
        rounds=7,
    )
    long = own_streams.detach().repeat(1, 10, 1, 1)
    compiled = partial(theirs.step, streams, gradient, torch.compile(theirs.sublayer))
    notes: dict[str, object] = {
        "ms_of_the_compiled_peer": 1e3 * min(torch_gpu_seconds(compiled, STEPS) for _ in range(3)),
        "ms_with_indexer_loss": 1e3
        * min(seconds(own_streams, own_gradient, True) for _ in range(3)),
        "ms_at_ten_times_the_tokens": 1e3
        * min(seconds(long.detach().requires_grad_(), long) for _ in range(2)),
        "peak_mib": {
            tokens: peak_bytes(ours, device, tokens) >> 20 for tokens in (TOKENS, 10 * TOKENS)
        },
    }
    shapes = {"attention sublayers": figure, "whole layers": whole_layers(device, notes)}
    return Result("tokens/s", device.description, shapes, notes)
