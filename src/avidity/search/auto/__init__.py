"""The default strategy: a clonal search in which every candidate is trained in full, and stands for the ensemble."""
