"""Finds damage in a store, and drops what is damaged so that it can be made again."""
