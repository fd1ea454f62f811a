"""Size limits far above any real data set, so that a wrong or damaged file is refused before it fills the machine."""

MOST_PIXELS = 300_000_000
"""The most pixels in one image. Counted over all of its bands, an image may hold four times as many values."""
MOST_FILE_BYTES = 4 << 30
"""The largest unpacked size of one image file in an archive."""
MOST_UNPACKED_BYTES = 1 << 40
"""The largest unpacked size of a whole archive."""
MOST_CLASSES = 10_000
