"""Pickles that name only public classes and their arguments, since people keep them."""

from functools import cached_property
from typing import Any, ClassVar, TypeVar

from caffedb import _upgrade

_Class = TypeVar("_Class", bound=type)
Arguments = dict[str, Any]


def public(own: _Class) -> _Class:
    """Have pickles find this class in `caffedb` itself, wherever its code is."""
    own.__module__ = "caffedb"
    return own


class PickledByArguments:
    """A subclass's own attributes go along, and caches do not."""

    _pickled: ClassVar[str] = ""
    """The arguments. Each is kept in the attribute of its name, with an underscore in front.

    One that is added later needs a default on its class, for older pickles.
    """
    _derived: ClassVar[tuple[str, ...]] = ()
    """Attributes that follow from the arguments."""

    def _arguments(self) -> Arguments:
        return {name: getattr(self, f"_{name}") for name in self._pickled.split()}

    def _restore(self, arguments: Arguments) -> None:
        for name, value in arguments.items():
            setattr(self, f"_{name}", value)

    def __getstate__(self) -> tuple[Arguments, Arguments]:
        return self._arguments(), self._others(vars(self))

    def __setstate__(self, state: tuple[Arguments, Arguments] | Arguments) -> None:
        if isinstance(state, dict):
            state = _upgrade.pickled(self._pickled.split(), state)
        arguments, others = state
        self._restore(arguments)
        vars(self).update(self._others(others))

    def _others(self, attributes: Arguments) -> Arguments:
        own = {*self._derived, *(f"_{name}" for name in self._pickled.split())}
        return {k: v for k, v in attributes.items() if k not in own and not self._is_cache(k)}

    def _is_cache(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), cached_property)
