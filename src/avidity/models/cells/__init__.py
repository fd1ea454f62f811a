"""The family that SI-ENAS searches: five blocks, made from three kinds of cell."""
