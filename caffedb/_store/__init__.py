"""Read and write databases on disk. Only this package knows LMDB and LevelDB."""
