"""One protocol for running a model, and an adapter for each kind of model."""
