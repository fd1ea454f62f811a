"""A small transformer over the steps of a signal or a sequence, which can relate two places however far apart."""
