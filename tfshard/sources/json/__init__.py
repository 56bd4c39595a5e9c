"""JSON and JSON Lines files as a Source."""
