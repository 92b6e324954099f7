"""Keeps the old names importable until their callers move."""

# These old names stay until their callers move.
from caffedb._labels.columns import read_labels as read_labels
