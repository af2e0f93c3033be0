"""How likely a model finds a corpus, or the better sentence of each pair."""
