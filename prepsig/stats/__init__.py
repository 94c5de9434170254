"""Splits, permutations, scores and inference over pipelines."""
