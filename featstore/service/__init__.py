"""Serves a store over HTTP, read-only."""
