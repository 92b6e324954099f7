"""Former names, until nothing imports them."""

# ruff: noqa
# mypy: ignore-errors
from caffedb._containers.streams import *
from caffedb._containers.members import Zip as ArchiveFile, CompressedTar as CompressedFile
