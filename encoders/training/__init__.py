"""Training: text in, a saved model out."""
