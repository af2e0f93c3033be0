"""Questions that are no probe of a task: neurons and similarity. They are stored as results."""
