"""Reads images and labels from every supported source, and divides them into groups and folds."""
