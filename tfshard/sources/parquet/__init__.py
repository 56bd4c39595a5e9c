"""Parquet files as a Source."""
