"""What the service's page shows of probes, and the command that hands it in."""
