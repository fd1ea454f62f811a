"""The one training loop, its recipe and its clock."""
