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

    _derived: ClassVar[tuple[str, ...]]
    """The attributes that `_restore` sets."""

    def _arguments(self) -> Arguments:
        raise NotImplementedError

    def _restore(self, **arguments: Any) -> None:
        """An argument that is added later needs a default here, for older pickles."""
        raise NotImplementedError

    def __getstate__(self) -> tuple[Arguments, Arguments]:
        return self._arguments(), self._others(vars(self))

    def __setstate__(self, state: tuple[Arguments, Arguments] | Arguments) -> None:
        arguments, others = state if isinstance(state, tuple) else _upgrade.pickled(self, state)
        self._restore(**arguments)
        vars(self).update(self._others(others))

    def _others(self, attributes: Arguments) -> Arguments:
        return {
            k: v for k, v in attributes.items() if not (k in self._derived or self._is_cache(k))
        }

    def _is_cache(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), cached_property)
