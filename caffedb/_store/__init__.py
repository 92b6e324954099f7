"""Databases on disk. Only this package knows LMDB and LevelDB."""
