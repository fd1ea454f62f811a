"""The default strategy. docs/method.md explains it.

A *cycle* is one trial's training: a learning-rate schedule from warm-up to zero. A *lineage* is about six cycles: some
networks that hold out one fold and are compared on it, and then the best of them trained on all images.
"""
