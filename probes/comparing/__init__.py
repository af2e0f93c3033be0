"""`compare`: whether and where two results differ."""
