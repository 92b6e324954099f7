"""Keeps the old names importable until their callers move."""

# These old names stay until their callers move.
from caffedb._files.container import Folder as Folder
