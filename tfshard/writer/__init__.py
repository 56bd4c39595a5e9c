"""Writes a dataset: staging, shuffle, splits, shard plans, shard formats and the commit."""
