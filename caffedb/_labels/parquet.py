"""Keeps the old names importable until their callers move."""

# These old names stay until their callers move.
from caffedb._labels.table import open_parquet as open_parquet
from caffedb._labels.table import parquet_table as parquet_table
