"""Lists and reads the files in folders, archives, Parquet files and LMDBs."""
