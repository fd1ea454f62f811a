"""Finds near copies from the pixels: mirrored, turned, cropped, recoloured or recompressed images, and video frames."""
