"""Hewitt and Manning's structural probes, and the dependency trees that they are scored on."""
