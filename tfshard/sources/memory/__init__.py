"""Turns tables, DataFrames and Python values into Arrow batches."""
