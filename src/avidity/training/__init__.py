"""The one training loop, with its recipes, its optimiser and the trainer that runs it."""
