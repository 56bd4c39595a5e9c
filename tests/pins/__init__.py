"""What users rely on from one version to the next, checked through the public surface alone."""
