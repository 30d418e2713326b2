"""CSV, xlsx and Parquet, in and out. Nothing here prints."""
