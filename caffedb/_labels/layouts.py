"""Keeps the old names importable until their callers move."""

# These old names stay until their callers move.
from caffedb._labels.splits import training_paths as training_paths
from caffedb._labels.splits import training_set_note

by_training_set = training_set_note
