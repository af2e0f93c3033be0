"""The commands of the store itself. Each parses, calls a function, and prints."""
