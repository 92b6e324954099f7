"""Turns records into batches: it orders, decodes and transforms them."""
