"""Former names, until nothing imports them."""

# ruff: noqa
# mypy: ignore-errors
from caffedb._containers import archive
from caffedb._containers.archive import alone, holds_other_files


def open_dataset(path, _):
    return archive.open_dataset(path)
