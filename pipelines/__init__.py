"""Runs whole jobs: their options, their graphs, the choice of runner and their progress."""
