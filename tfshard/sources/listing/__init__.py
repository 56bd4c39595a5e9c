"""Turns the user's files, folders and globs into input files."""
