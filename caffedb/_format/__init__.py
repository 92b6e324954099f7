"""Between arrays and the bytes of records."""
