"""Edits of a running model: erasing, steering and ablating."""
