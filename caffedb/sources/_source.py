"""What the builder needs of an input. This protocol is private."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from caffedb._store.sink import KEY_DIGITS

Positions = range | list[int]

BLOCK_BYTES = 256 << 10
"""Small enough to stay in the processor's cache from the source to the store."""


@dataclass(frozen=True)
class Block:
    """The records at some positions."""

    values: list[bytes]
    doubts: Mapping[str, str] = field(default_factory=dict)
    """Warnings by their kind. A build gives each kind once."""


@dataclass(frozen=True, kw_only=True)
class About:
    """What a source says of itself."""

    name: str
    count: int
    block_size: int
    inputs: tuple[Path, ...] = ()
    """The files that no output may replace."""
    class_names: tuple[str, ...] | None = None
    channel_order: str | None = None
    key_digits: int = KEY_DIGITS


class Source(ABC):
    """Sized, and able to make the records at any positions, any number of times."""

    about: About

    def __len__(self) -> int:
        return self.about.count

    def __repr__(self) -> str:
        return f"<caffedb source of {len(self):,} records from {self.about.name}>"

    @abstractmethod
    def records(self, positions: Positions) -> Block: ...

    def place(self, position: int) -> str:
        return f"{self.about.name}, item {position}"


def block_size_for(record_bytes: int) -> int:
    return max(1, min(1024, BLOCK_BYTES // record_bytes))
