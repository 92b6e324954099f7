"""Read and write one LMDB file. liblmdb writes it, and NumPy reads it."""
