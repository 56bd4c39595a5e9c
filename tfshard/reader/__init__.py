"""Reads a dataset: opening it, look-ups by record number, batches and epochs."""
