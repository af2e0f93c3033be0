"""The store: its format, and its reading and writing. See docs/reference/store-format.md."""
