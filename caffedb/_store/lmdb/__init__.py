"""One LMDB file. liblmdb writes it, and NumPy reads it."""
