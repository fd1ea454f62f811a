"""The run folder: its files, and the upgrade of older ones."""
