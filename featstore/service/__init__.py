"""Serves a store over HTTP, and builds for clients if its owner allows it."""
