"""Fitting the twin to a recording, and measuring the gap that remains."""
