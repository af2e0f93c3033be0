"""`probe`: plans results, and computes those that the store lacks."""
