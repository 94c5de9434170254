"""Models that answer for every labelling at once."""
