"""What pickles hold, fixed apart from what the code calls things.

People keep pickles in checkpoints, so the import paths and the field names in them are a format.
"""

import sys
from collections.abc import Mapping
from functools import cached_property, partial
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar

# The modules that released pickles name and that are gone, with the new home of each name.
_MOVED = {
    "caffedb._statistics": {"ChannelStats": "caffedb._tools.mean.ChannelStats"},
    "caffedb._store.table": {"_reopen": "caffedb._store.view.reopen"},
    "caffedb.sources._source": {"Skipped": "caffedb.sources._base.Skipped"},
}


def keep_old_paths_loadable() -> None:
    """Stand an empty module in for each one that is gone. It imports nothing until it is used."""
    for name, homes in _MOVED.items():
        module = sys.modules[name] = ModuleType(name)
        vars(module)["__getattr__"] = partial(_find, homes)


def _find(homes: Mapping[str, str], name: str) -> object:
    if name not in homes:
        raise AttributeError(name)
    module, _, new_name = homes[name].rpartition(".")
    return getattr(import_module(module), new_name)


class StablePickle:
    """Pickles attributes under fixed names. A subclass's own go along, and caches do not.

    An attribute that is added later needs a default on its class, for older pickles.
    """

    _pickled: ClassVar[str]
    """The names in a pickle. `name:attribute` is for an attribute that is now called otherwise."""

    def __getstate__(self) -> dict[str, Any]:
        own = self._attributes()
        state = {
            k: v for k, v in vars(self).items() if k not in own.values() and not self._is_cache(k)
        }
        return state | {name: getattr(self, attribute) for name, attribute in own.items()}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        own = self._attributes()
        vars(self).update({own.get(k, k): v for k, v in state.items() if not self._is_cache(k)})

    def _attributes(self) -> dict[str, str]:
        return {word.split(":")[0]: word.split(":")[-1] for word in self._pickled.split()}

    def _is_cache(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), cached_property)
