"""Defaults and choices, apart from the code that uses them, so that --help loads little."""

DEFAULT_SEED = 0
DEFAULT_MEMORY = "2GB"
MISSING = ("skip", "class")
TARGET_COUNTS = (100, 1000)
TWIN = "{model}-untrained"
EXAMPLES = 2
BASELINES = {"form": "baseline", "vocabulary": "vocabulary_baseline"}
"""The field of the most frequent tag, by what it tells words apart."""
POOLINGS = ("mean", "max", "last")
TREE_TASKS = ("arc", "distance", "depth")
RANKINGS = ("weights", "means")
SHOWN_UNITS = 10
ELASTIC_PENALTY = 0.001
TAGGER = "word2tag"
"""What stands as the probe of a tagger's own result."""
