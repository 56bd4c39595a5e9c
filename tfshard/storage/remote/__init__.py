"""Every store that is not a local disk. Imported only when a URL needs it."""
