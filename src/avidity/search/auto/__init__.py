"""The default strategy: a short clonal search from a sound founder, sized by a plan."""
