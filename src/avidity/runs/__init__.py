"""The run folder out."""
