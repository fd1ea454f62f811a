"""One network that is applied to each band or slice, with dense layers over all its results."""
