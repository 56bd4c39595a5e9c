"""The condition of `--where`: its parsing, its meaning, and what it rules out unread."""
