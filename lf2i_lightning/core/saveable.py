"""The mark of a class that a saved procedure may hold."""

import inspect
from typing import Any, ClassVar, Self


class Saveable:
    """Saved as its constructor's arguments, plus its `state_dict` if it is a torch module.

    Arguments may be plain values, arrays, tensors, other `Saveable` objects, and lists, tuples
    or dicts of those. Anything else is the user's own code, which `load` asks for by the name
    of the argument. Class and argument names are part of the saved format.
    """

    kinds: ClassVar[dict[str, type["Saveable"]]] = {}
    _call: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("lf2i_lightning."):
            known = Saveable.kinds.setdefault(cls.__name__, cls)
            if known.__module__ != cls.__module__:
                raise TypeError(f"{known.__module__} already has a class called {cls.__name__}.")

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_call", (args, kwargs))
        return self

    def arguments(self) -> dict[str, Any]:
        """What rebuilds this object. Defaults are included, so that later ones can't alter it."""
        args, kwargs = self._call
        bound = inspect.signature(self.__init__).bind(*args, **kwargs)  # type: ignore[misc]
        bound.apply_defaults()
        return dict(bound.arguments)

    def replace(self, **changes: Any) -> Self:
        """Built anew with those arguments changed, and so with no `state_dict`."""
        return type(self)(**self.arguments() | changes)
