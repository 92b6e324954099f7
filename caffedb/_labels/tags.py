"""Keeps the old names importable until their callers move."""

# These old names stay until their callers move.
from caffedb._labels.classes import read_tags as read_tags  # noqa
from caffedb._labels.classes import tag_names as tag_names
from caffedb._labels.classes import assign_tags

give_tags = assign_tags
