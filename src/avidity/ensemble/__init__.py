"""Chooses the members, weighs and calibrates them, and holds the delivered model."""
