"""Modules that hold other modules."""

from collections.abc import Iterable, Iterator

from heddle._core import Module


class ModuleList(Module):
    """Modules named "0", "1" and so on."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        super().__init__()
        self._items: list[Module] = []
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"ModuleList: a {type(module).__name__} is not a Module")
        setattr(self, str(len(self)), module)
        self._items.append(module)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Module:
        return self._items[index]

    def __iter__(self) -> Iterator[Module]:
        return iter(self._items)
