"""Former names, until nothing imports them."""

# ruff: noqa
# mypy: ignore-errors
from caffedb._containers.parquet import ParquetFile as Table


class PixelColumnsError(Exception):
    pass
