"""The generator of docs/reference.md, which scripts/write-reference runs."""
