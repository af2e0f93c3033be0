"""What probes and taggers share: labelled words, the baseline, and the form of a result."""
