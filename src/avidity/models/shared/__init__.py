"""One network that is applied to each band, panel or slab of slices, with dense layers over all its results."""
