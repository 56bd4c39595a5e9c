"""--dedup: keeps the first record of each key, and leaves the others out of the staged Runs."""
