"""Verifies and describes datasets and unindexed TFRecord files."""
