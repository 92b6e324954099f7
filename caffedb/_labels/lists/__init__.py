"""List files and tables: their form is decided once, and then each line is read that way."""
