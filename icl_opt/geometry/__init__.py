"""Affine sets and rank decisions, on NumPy and SciPy alone."""
