"""Stored results: finding them, choosing among them, and using them."""
