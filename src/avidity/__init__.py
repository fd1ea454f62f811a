"""Labelled images and a time limit in, a trained and calibrated ensemble out."""
