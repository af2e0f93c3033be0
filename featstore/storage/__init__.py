"""The store: its format, and how it is read, written and verified. See docs/store-format.md."""
