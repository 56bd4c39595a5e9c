"""Where rows come from: the Source interface, and a file or folder for each input format."""
