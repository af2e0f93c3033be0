"""Models that the caller has in memory, and gets back as they were."""
