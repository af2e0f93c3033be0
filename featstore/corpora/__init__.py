"""Corpora: from the user's files to the tables that a store keeps."""
