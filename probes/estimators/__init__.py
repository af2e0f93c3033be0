"""Estimators: vectors and tasks in, fitted probes out."""
