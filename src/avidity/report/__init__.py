"""Makes a run's report, which is one HTML page."""
