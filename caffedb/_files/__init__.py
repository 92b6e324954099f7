"""List and read the files in folders, archives, Parquet files and LMDBs."""
