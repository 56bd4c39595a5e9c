"""Delta and Iceberg tables: Parquet files, and a log that says which of their rows count."""
