"""Activations in and out of a store: other tools' files, and copies between stores."""
