"""The family that `auto` trains from scratch: a whitening stem and a sequence of convolutional blocks."""
