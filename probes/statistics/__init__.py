"""Statistics: whether and where stored results differ."""
