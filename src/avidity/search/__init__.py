"""How a budget is spent: one package a strategy, over shared trials."""
