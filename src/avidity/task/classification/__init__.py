"""Classification: one class for each input."""
