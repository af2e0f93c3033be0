"""What a probe is asked: which words, with which labels."""
