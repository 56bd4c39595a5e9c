"""Jobs whose input is a database or a warehouse. Its rows are staged, and then converted."""
