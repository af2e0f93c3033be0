"""Tables, whether delimited, JSON, Arrow or in memory, and the sentences in their rows."""
