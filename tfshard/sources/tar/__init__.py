"""WebDataset: tar archives whose neighbouring members are the fields of one sample."""
