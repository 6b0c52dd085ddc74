"""Bench files: reading, checking and drawing them."""
