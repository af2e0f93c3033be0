"""A build: from its spec to a plan, and from the plan to the parts of an entry."""
