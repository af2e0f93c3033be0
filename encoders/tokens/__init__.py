"""From words to tokens, and from their vectors back to one row per word."""
