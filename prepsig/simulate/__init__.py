"""BIDS phantoms with known truth."""
