"""One network that is applied to each band, with dense layers over all its results."""
