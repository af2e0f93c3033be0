"""Changing a store: adding corpora, labels and layers under its locks, and removing them."""
