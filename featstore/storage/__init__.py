"""The store: its format, and how it is read, written and verified. See docs/reference/store-format.md."""
