"""Random quantised weights, with the values that the `gguf` package and AWQ's definition give."""

import gguf
import numpy as np
import torch

GGUF_TYPES = "q4_0 q4_1 q5_0 q5_1 q8_0 q4_k q5_k q6_k".split()
# Where a block has its f16 numbers, and about the largest that a weight is of those.
HALVES = {"q4_1": [0, 2], "q5_1": [0, 2], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208]}
REACH = dict(zip(GGUF_TYPES, [8, 16, 16, 32, 128, 500, 1000, 2000], strict=True))


def kind_of(format):
    return gguf.GGMLQuantizationType[format.upper()]


def random_blocks(format, shape, seed=0, size=1.0):
    """Blocks whose every bit is random but for the range of their scales, and their values."""
    elements, length = gguf.GGML_QUANT_SIZES[kind_of(format)]
    generator = np.random.default_rng(seed)
    count = (*shape[:-1], shape[-1] // elements)
    blocks = generator.integers(0, 256, (*count, length), np.uint8)
    for place in HALVES.get(format, [0]):
        scales = generator.normal(0, size / REACH[format], (*count, 1))
        blocks[..., place : place + 2] = scales.astype(np.float16).view(np.uint8)
    blocks = blocks.reshape(*shape[:-1], -1)
    return blocks, torch.from_numpy(gguf.dequantize(blocks, kind_of(format)))


def awq_words(columns):
    """Columns 0 to 7 sit in nibbles 0, 4, 1, 5, 2, 6, 3, 7."""
    nibbles = torch.tensor([0, 4, 1, 5, 2, 6, 3, 7], device=columns.device)
    return (columns.unflatten(1, (-1, 8)) << 4 * nibbles).sum(2).int()


def random_awq(shape, group, seed=0, size=1.0):
    """AWQ's three tensors by name, and their values. The zero points include 0 and 15."""
    n, k = shape
    generator = torch.Generator().manual_seed(seed)
    codes = torch.randint(0, 16, (k, n), generator=generator)
    zeros = torch.randint(0, 16, (k // group, n), generator=generator)
    zeros[0, :2] = torch.tensor([0, 15])
    scales = (torch.randn(zeros.shape, generator=generator) * size / 8).half()
    values = ((codes.view(-1, group, n) - zeros[:, None]) * scales[:, None].float()).view(k, n)
    return {"qweight": awq_words(codes), "qzeros": awq_words(zeros), "scales": scales}, values.t()
