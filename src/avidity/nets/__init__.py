"""From an architecture to a plain nn.Module, and weights from parent to child."""
