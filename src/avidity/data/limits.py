"""Bounds well above what people bring, so that a wrong or damaged file is refused before it fills the machine."""

MOST_PIXELS = 300_000_000
"""In one image, whose values may be four times as many."""
MOST_FILE_BYTES = 4 << 30
"""Of one image in an archive, unpacked."""
MOST_UNPACKED_BYTES = 1 << 40
MOST_CLASSES = 10_000
