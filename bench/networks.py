"""GPT-2 and ResNet-50, each written once for both libraries. `library` is `heddle` or `torch`."""

from typing import Any


def gpt2(
    library: Any, layers: int = 12, width: int = 768, vocabulary: int = 50257, context: int = 1024
) -> Any:
    """Its `forward` gives the loss."""
    nn, functional = library.nn, library.nn.functional
    heads = width // 64

    class Block(nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.ln_1 = nn.LayerNorm(width)
            self.c_attn = nn.Linear(width, 3 * width)
            self.c_proj = nn.Linear(width, width)
            self.ln_2 = nn.LayerNorm(width)
            self.mlp = nn.Sequential(
                nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
            )

        def attend(self, x: Any) -> Any:
            parts = self.c_attn(x).split(width, dim=2)
            q, k, v = (part.unflatten(2, (heads, 64)).transpose(1, 2) for part in parts)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            return self.c_proj(mixed.transpose(1, 2).flatten(2))

        def forward(self, x: Any) -> Any:
            x = x + self.attend(self.ln_1(x))
            return x + self.mlp(self.ln_2(x))

    class Gpt2(nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.wte = nn.Embedding(vocabulary, width)
            self.wpe = nn.Embedding(context, width)
            self.h = nn.Sequential(*(Block() for _ in range(layers)))
            self.ln_f = nn.LayerNorm(width)
            self.lm_head = nn.Linear(width, vocabulary, bias=False)
            self.lm_head.weight = self.wte.weight
            for table in (self.wte, self.wpe):
                nn.init.normal_(table.weight, std=0.02)

        def forward(self, ids: Any, targets: Any) -> Any:
            x = self.h(self.wte(ids) + self.wpe.weight[: ids.shape[1]])
            logits = self.lm_head(self.ln_f(x))
            return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    return Gpt2()


def resnet(
    library: Any, depths: tuple[int, ...] = (3, 4, 6, 3), width: int = 64, classes: int = 1000
) -> Any:
    """Its `forward` gives the loss. The stride is in the 3 x 3 convolution, as in torchvision."""
    nn = library.nn

    def normed(into: int, out: int, side: int, stride: int = 1) -> list[Any]:
        return [nn.Conv2d(into, out, side, stride, side // 2, bias=False), nn.BatchNorm2d(out)]

    class Bottleneck(nn.Module):  # type: ignore[name-defined]
        def __init__(self, into: int, inner: int, stride: int) -> None:
            super().__init__()
            self.branch = nn.Sequential(
                *(*normed(into, inner, 1), nn.ReLU(inplace=True)),
                *(*normed(inner, inner, 3, stride), nn.ReLU(inplace=True)),
                *normed(inner, 4 * inner, 1),
            )
            is_same = stride == 1 and into == 4 * inner
            self.shortcut = nn.Sequential(*([] if is_same else normed(into, 4 * inner, 1, stride)))
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x: Any) -> Any:
            return self.relu(self.branch(x) + self.shortcut(x))

    class ResNet(nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            parts = [*normed(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
            channels = width
            for stage, depth in enumerate(depths):
                for place in range(depth):
                    stride = 2 if stage > 0 and place == 0 else 1
                    parts.append(Bottleneck(channels, width << stage, stride))
                    channels = 4 * width << stage
            head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)
            self.layers = nn.Sequential(*parts, *head)

        def forward(self, images: Any, labels: Any) -> Any:
            return nn.functional.cross_entropy(self.layers(images), labels)

    return ResNet()
