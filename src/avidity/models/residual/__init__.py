"""Residual networks with dilated or large kernels, which convolve along one, two or three axes."""
