"""The search strategies. A strategy reads the history and proposes trials, which the engine runs."""
