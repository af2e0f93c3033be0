"""Models that read pieces of words: from words to pieces, and back to one row per word."""
