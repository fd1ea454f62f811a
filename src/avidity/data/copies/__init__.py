"""Finds near duplicates by their pixels: flipped, rotated, cropped, recoloured or recompressed images, video frames."""
