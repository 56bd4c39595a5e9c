"""What Hugging Face's `datasets` declares in its files, and its datasets in memory."""
