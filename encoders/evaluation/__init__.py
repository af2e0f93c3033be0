"""Evaluation: a saved model and held-out text in, scores out."""
