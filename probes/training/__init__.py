"""Training: a layer and tasks in, fitted classifiers out."""
