"""Former names, until nothing imports them."""

# ruff: noqa
# mypy: ignore-errors
from caffedb._containers.streams import *
