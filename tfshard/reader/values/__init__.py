"""Turns decoded Arrow batches into NumPy arrays and Python values."""
