"""Keeps the old names importable until their callers move."""

# These old names stay until their callers move.
from caffedb._labels.table import is_numeric as is_numeric
from caffedb._labels.table import parse_numbers

numbers_in = parse_numbers
