"""Locating magnets and coils from the readings of an array.

A dipole is first fitted from the best of a few starts. If that settles nothing, a search follows
at every scale, from beside a sensor to 12 array radii away.
"""
