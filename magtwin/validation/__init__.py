"""Scoring a method on the twin, on devices or on a recording."""
