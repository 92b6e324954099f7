"""Validate the options that several functions take."""

import operator
from collections.abc import Callable, Iterable, Sequence

from caffedb._util.wording import option
from caffedb.errors import UsageError

Progress = Callable[[int, int], object]
"""A callback that is given how much is done, and the total."""

CHANNEL_ORDERS = (None, "rgb", "bgr")
BACKENDS = ("lmdb", "leveldb")
DECODE_MODES = ("native", "color", "gray")
LAYOUTS = (None, "chw", "hwc")
MAX_PIXELS = 250_000_000
MAX_SHARDS = 100_000
MAX_SEED = 2**64 - 1


def check_whole(name: str, value: int, *, least: int = 0, most: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{_subject(name)} must be a whole number, not {value!r}") from None
    if number < least or (most is not None and number > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most}"
        raise UsageError(f"{_subject(name)} must be {bounds}, not {number}")
    return number


def check_choice(name: str, value: object, allowed: Sequence[object]) -> None:
    if value not in allowed:
        raise UsageError(
            f"{_subject(name)} must be one of {', '.join(map(repr, allowed))}, not {value!r}"
        )


def check_class_names(names: Iterable[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = tuple(names)
    if isinstance(names, str | dict | set) or not all(isinstance(name, str) for name in listed):
        raise UsageError("class_names must be a list of strings, in the order of their labels")
    return tuple(map(str, listed))


def check_key(key: str | bytes) -> bytes:
    if isinstance(key, str):
        return key.encode(errors="surrogateescape")
    if isinstance(key, bytes | bytearray):
        return bytes(key)
    raise TypeError(f"a key is str or bytes, such as '00000005', not {type(key).__name__}")


def _subject(name: str) -> str:
    """Spell a keyword as the caller's option, and leave a phrase as it is."""
    return option(name).removesuffix("=") if name.isidentifier() else name
