"""Import a package's names on first use, so that a job loads only what it needs."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_names(package: dict[str, Any], homes: Mapping[str, str]) -> Callable[[str], object]:
    """Return a package's `__getattr__`, given its globals and the names in each of its modules.

    A module without names stands for itself.
    """
    home_of = {name: home for home, names in homes.items() for name in names.split() or [home]}

    def find(name: str) -> object:
        if name not in home_of:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        module = import_module(f"{package['__name__']}.{home_of[name]}")
        return package.setdefault(name, getattr(module, name) if homes[home_of[name]] else module)

    return find
