"""SI-ENAS: sampled training of the parents, and offspring that inherit their nodes."""
