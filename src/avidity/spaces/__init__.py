"""Frozen genomes that save as JSON, and their operators. No tensors."""
