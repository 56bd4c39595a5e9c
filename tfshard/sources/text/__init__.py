"""What the CSV, JSON and plain-text sources share: decompression and decoding."""
