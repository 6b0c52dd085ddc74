"""Least-squares fits of sources to readings."""
