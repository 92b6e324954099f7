"""Public names that import their module on first use, so that a job loads only what it needs."""

import sys
from collections.abc import Callable
from importlib import import_module


def lazy_names(
    package: str, names_by_module: dict[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. A module with no names is offered itself."""
    homes = {
        name: module
        for module, names in names_by_module.items()
        for name in names.split() or [module]
    }

    def get(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{homes[name]}")
        value = getattr(module, name) if names_by_module[homes[name]] else module
        setattr(sys.modules[package], name, value)
        return value

    return get, lambda: sorted(sys.modules[package].__all__)
