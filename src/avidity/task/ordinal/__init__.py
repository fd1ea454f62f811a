"""Ordinal classification: one grade for each input, from a scale that has an order."""
