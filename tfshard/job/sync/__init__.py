"""`--sync`: compares a dataset with its inputs, and finds what to read and what to drop."""
