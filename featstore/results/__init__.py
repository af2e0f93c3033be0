"""What probes and taggers share: tasks and their splits, metrics, and the form of a result."""
