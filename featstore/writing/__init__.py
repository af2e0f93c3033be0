"""Changing a store: adding an entry's layers, and removing them."""
