"""Keeps the old names importable until their callers move."""

# These old names stay until their callers move.
from caffedb._files.container import Container as Container
from caffedb._files.container import File as File
from caffedb._files.container import IndexedContainer

Packed = IndexedContainer
from caffedb._files.container import check_size as check_size  # noqa
from caffedb._files.container import row_names as row_names  # noqa
