"""Choose members, weight them, calibrate, predict."""
