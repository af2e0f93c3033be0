"""The word-level stacked LSTM."""
