"""CSV files and their relatives as a Source."""
