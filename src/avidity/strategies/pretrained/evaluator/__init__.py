"""Loads backbones, computes their features and scores heads on them. Unlike a strategy, it uses files and workers."""
