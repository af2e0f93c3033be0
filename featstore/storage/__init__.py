"""The store on disk. docs/store-format.md is its specification."""
