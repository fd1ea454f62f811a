"""The family that ImmuNES searches: a line of operations with skip connections."""
