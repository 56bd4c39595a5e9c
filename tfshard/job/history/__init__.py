"""Compares a job with what its output already holds: appends, overwrites and rewrites."""
