"""Makes docs/reference.md. scripts/write-reference runs it."""
