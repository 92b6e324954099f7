"""Convert between arrays and the bytes of records, and tell what kind a file is."""
