"""Make digests and pickles that stay valid when code is moved, since people keep them."""

from functools import cached_property
from typing import Any, ClassVar, TypeVar

from xxhash import xxh3_64

from caffedb import _upgrade

_Class = TypeVar("_Class", bound=type)
Arguments = dict[str, Any]


def digest_of(description: object) -> str:
    """Return a digest of numbers, strings, bytes and ranges, or of containers of them.

    Never pass an object of ours: renaming it would change the digest.
    """
    return xxh3_64(ascii(description).encode()).hexdigest()


def public(cls: _Class) -> _Class:
    """Have pickles find this class in `caffedb` itself, wherever its code is."""
    cls.__module__ = "caffedb"
    return cls


class PickledByArguments:
    """A subclass pickles as its arguments and any attributes that users add, without its caches."""

    _pickled: ClassVar[str] = ""
    """The arguments' names. Each is kept in the attribute of that name with a leading underscore.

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
        return self._arguments(), self._extras(vars(self))

    def __setstate__(self, state: tuple[Arguments, Arguments] | Arguments) -> None:
        if isinstance(state, dict):
            state = _upgrade.pickled(self._pickled.split(), state)
        arguments, extras = state
        self._restore(arguments)
        vars(self).update(self._extras(extras))

    def _extras(self, attributes: Arguments) -> Arguments:
        """Return the attributes that are neither arguments, nor derived from them, nor caches."""
        known = {*self._derived, *(f"_{name}" for name in self._pickled.split())}
        return {k: v for k, v in attributes.items() if k not in known and not self._is_cache(k)}

    def _is_cache(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), cached_property)
