"""The races of `make bench`. Each module gives rows of its table."""
