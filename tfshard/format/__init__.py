"""What a dataset is on disk: its manifest, its indexes and the names of its files."""
