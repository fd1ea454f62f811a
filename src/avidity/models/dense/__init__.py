"""Dense networks and linear models, for which each value of an input is a feature of its own."""
