"""Text for training and evaluation: read, tokenised, numbered once and memory-mapped."""
