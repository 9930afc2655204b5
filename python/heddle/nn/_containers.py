"""Parameters, and modules that hold other modules or parameters."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar, cast

from heddle import _core
from heddle._core import Module, Tensor

__all__ = [
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "Sequential",
    "TransformerDecoder",
    "TransformerEncoder",
]

Item = TypeVar("Item", Module, Tensor)


class _ParameterType(type):
    def __instancecheck__(cls, value: object) -> bool:
        return _core.is_parameter(value)


class Parameter(metaclass=_ParameterType):
    """Gives a leaf on the same elements, which a module registers when it is assigned to it."""

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Tensor:  # type: ignore[misc]
        return _core.make_parameter(data, requires_grad)


class _Holder(Module, Generic[Item]):
    _holds_modules: ClassVar[bool] = True

    @property
    def _items(self) -> dict[str, Item]:
        return cast(dict[str, Item], self._modules if self._holds_modules else self._parameters)

    def _put(self, name: str, item: Any) -> None:
        if not isinstance(item, Module if self._holds_modules else Tensor):
            raise TypeError(f"{type(self).__name__}: it cannot hold a {type(item).__name__}")
        if hasattr(self, name) and name not in self._items:
            raise KeyError(f"{type(self).__name__}: the name {name!r} is that of an attribute")
        is_ready = self._holds_modules or _core.is_parameter(item)
        setattr(self, name, item if is_ready else Parameter(cast(Tensor, item)))

    def __len__(self) -> int:
        return len(self._items)


class _List(_Holder[Item]):
    """Items named "0", "1" and so on."""

    def __init__(self, items: Iterable[Item] | None = None) -> None:
        super().__init__()
        self.extend(() if items is None else items)

    def append(self, item: Item) -> Any:
        self._put(str(len(self)), item)
        return self

    def extend(self, items: Iterable[Item]) -> Any:
        for place, item in enumerate(list(items), len(self)):
            self._put(str(place), item)
        return self

    def _renumber(self, items: list[Item]) -> None:
        for name in list(self._items):
            delattr(self, name)
        self.extend(items)

    def insert(self, index: int, item: Item) -> None:
        self.append(item)
        items: list[Any] = list(self)
        items.insert(index, items.pop())
        self._renumber(items)

    def _part(self, named: list[tuple[str, Item]]) -> Any:
        return type(self)(item for _, item in named)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(list(self._items.items())[index])
        return list(self._items.values())[index]

    def __setitem__(self, index: int, item: Item) -> None:
        self._put(list(self._items)[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items.values())


class _Dict(_Holder[Item]):
    def __init__(self, items: Mapping[str, Item] | Iterable[tuple[str, Item]] = ()) -> None:
        super().__init__()
        self.update(items)

    def update(self, items: Mapping[str, Item] | Iterable[tuple[str, Item]]) -> None:
        for name, item in dict(items).items():
            self._put(name, item)

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __setitem__(self, name: str, item: Item) -> None:
        self._put(name, item)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self, name)

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def keys(self) -> Iterable[str]:
        return self._items.keys()

    def values(self) -> Iterable[Item]:
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Item]]:
        return self._items.items()


class ModuleList(_List[Module]):
    pass


class ModuleDict(_Dict[Module]):
    pass


class ParameterList(_List[Tensor]):
    _holds_modules = False


class ParameterDict(_Dict[Tensor]):
    _holds_modules = False


class Sequential(_List[Module]):
    """Modules that run in turn. One mapping in their place gives them its names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._put(name, module)
        else:
            self.extend(cast(Iterable[Module], modules))

    def _part(self, named: list[tuple[str, Module]]) -> "Sequential":
        return Sequential(dict(named))

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class _Stack(Module):
    """Copies of one block, which all start alike, and an optional last norm."""

    def __init__(self, block: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(block) for _ in range(num_layers))
        self.num_layers = num_layers
        self.norm = norm

    def _run(self, x: Tensor, *arguments: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *arguments)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = False,
    ) -> None:
        """PyTorch's `enable_nested_tensor` changes nothing."""
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        return self._run(src, mask, src_key_padding_mask, bool(is_causal))


class TransformerDecoder(_Stack):
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self._run(tgt, memory, *masks, bool(tgt_is_causal), memory_is_causal)
